//! Takes in many turns at once as if the session had made each of their prompts.
//!
//! Where a window starts depends on when the compactions came. Making them where they would have come gives a worker that
//! has never seen a conversation the same prompt as one that saw every turn, so the engine's cache still holds.

use super::{Draft, Serving};
use crate::compaction::likely_to_fit;
use crate::error::{Error, Result};
use crate::message::{Message, Role, call_id};
use crate::state::{Cause, Event};

impl Draft {
    /// Adds messages that are already cleaned and redacted. `first` is the place of the first one, for an error.
    pub(super) fn add_with_requests(&mut self, first: usize, messages: &[Message]) -> Result<()> {
        let requests = self.unseen_requests(messages);
        let add = |draft: &mut Self, start: usize, end: usize| {
            (start..end).try_for_each(|place| {
                draft.add_filtered(messages[place].clone(), false).map_err(|error| error.in_message(first + place))
            })
        };
        // If a request needs no compaction and no note, neither did the smaller ones before it.
        let (mut start, mut passed) = (0, 0);
        for peak in self.peaks(messages, &requests) {
            let before = (self.context.clone(), self.events.len(), self.is_ahead);
            add(self, start, requests[peak])?;
            let events = self.events.len();
            self.pass_request()?;
            if !matches!(self.events[events..], [Event::Unseen]) {
                (self.context, self.is_ahead) = (before.0, before.2);
                self.events.truncate(before.1);
                break;
            }
            (start, passed) = (requests[peak], peak + 1);
        }
        let mut first_changed = None;
        for &end in &requests[passed..] {
            add(self, start, end)?;
            let events = self.events.len();
            self.pass_request()?;
            first_changed = first_changed.or((self.events.len() > events + 1).then_some(end));
            start = end;
        }
        add(self, start, messages.len())?;
        // The model may have been sent other prompts than these, and then the provider refuses the reasoning that it signed.
        let has_void_reasoning =
            first_changed.is_some_and(|first| messages[first..].iter().any(Message::has_reasoning));
        if has_void_reasoning && self.context.engine.strips_reasoning() {
            self.emit(Event::Break(Cause::Rewind))?;
        }
        Ok(())
    }

    /// The places of the replies whose prompts this session did not make.
    fn unseen_requests(&self, messages: &[Message]) -> Vec<usize> {
        let state = &self.context.state;
        let unserved = state.history.at_hand().last().filter(|_| state.served < state.len());
        let before =
            |place: usize| place.checked_sub(1).map(|place| &messages[place]).or(unserved.map(|last| &last.message));
        let has_turns =
            |place| state.len() > state.lead.len() || messages[..place].iter().any(|one| !one.role.is_system());
        let is_request = |&place: &usize| {
            messages[place].role == Role::Assistant
                && before(place).is_some_and(|before| before.role != Role::Assistant)
                && has_turns(place)
        };
        (0..messages.len()).filter(is_request).collect()
    }

    /// Which of the `requests` have the largest prompts, among those that probably come before the first compaction.
    ///
    /// That is the last of them, and the last of each tool loop, whose reasoning a template may drop once it has ended.
    fn peaks(&self, messages: &[Message], requests: &[usize]) -> Vec<usize> {
        let context = &self.context;
        let is_tried = requests.len() > 1 && context.state.window.kept == 0;
        let Some(preamble) = is_tried.then(|| self.preamble().ok()).flatten() else { return Vec::new() };
        // A guess that is too high wastes a compaction, and one that is too low only a few turns.
        let room = preamble.limits.high.saturating_sub(context.size().max(preamble.tokens)) / 8 * 7;
        let fitting = likely_to_fit(&context.engine, &messages[..before_late_result(messages)], room);
        let count = requests.partition_point(|&end| end <= fitting);
        let is_users = |message: &Message| message.role == Role::User;
        let ends_loop = |own: usize, next: usize| {
            !messages[..own].last().is_some_and(is_users) && messages[own..next].iter().any(is_users)
        };
        (0..count)
            .filter(|&request| request + 1 == count || ends_loop(requests[request], requests[request + 1]))
            .collect()
    }

    /// Does all that a prompt would do now, without making one. If there could be none, nothing happens.
    fn pass_request(&mut self) -> Result<()> {
        let (context, events, stamp) = (self.context.clone(), self.events.len(), self.stamp);
        // The request is taken to have followed the last one at once, so that only the present one meets a cold cache.
        self.stamp.millis = context.previous.as_ref().map_or(stamp.millis, |previous| previous.millis);
        let view = self.resume().and_then(|_| {
            let forced = self.voids_reasoning();
            self.end_round()?;
            self.next_view(forced, &Serving::default())
        });
        self.stamp = stamp;
        match view {
            Ok(view) => {
                (self.context.view, self.is_ahead) = (Some(view.into()), true);
                self.emit(Event::Unseen)
            }
            Err(Error::Budget { .. } | Error::Template(_)) => {
                self.context = context;
                self.events.truncate(events);
                Ok(())
            }
            Err(error) => Err(error),
        }
    }
}

/// How many messages come before the first result that a later reply has overtaken. That result starts an epoch only if
/// the request for that reply has been passed.
fn before_late_result(messages: &[Message]) -> usize {
    let mut reply = None;
    let in_order = messages.iter().take_while(|message| {
        reply = Some(*message).filter(|message| message.role == Role::Assistant).or(reply);
        message.answers().zip(reply).is_none_or(|(id, reply)| reply.calls().iter().any(|call| call_id(call) == id))
    });
    in_order.count()
}
