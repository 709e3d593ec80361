//! Turns a conversation into rows for training, in which each reply is masked exactly once.
//!
//! A conversation that fits the budget is one row. A longer one is replayed as a session would serve it, and each epoch
//! gives a row that masks the replies made in it. So a reply follows what the model would have been shown.

use std::sync::Arc;

use shared_vec::common_prefix;

use super::{BatchOptions, Conversation, Row};
use crate::compaction::Compactor;
use crate::context::{Draft, Serving};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::message::{Message, Role};
use crate::prompt::{Masked, View, cap_of, longest_text, markers};
use crate::state::{Cause, State};

/// The session just after a reply, and the view that the reply answered.
struct Replied {
    state: State,
    asked: Option<Arc<View>>,
}

impl Replied {
    fn index(&self) -> usize {
        self.state.len() - 1
    }
}

/// `draft` has the conversation's instructions, and no message yet.
pub fn rows(engine: &Engine, draft: Draft, conversation: &Conversation, options: BatchOptions) -> Result<Vec<Row>> {
    let mut rows = Rows { engine, done: Vec::new() };
    if !options.every_turn
        && let Some(masked) = whole(engine, draft.clone(), &conversation.messages)?
    {
        rows.push(masked, draft.state().epoch);
        return Ok(rows.done);
    }
    let (mut draft, mut replies) = (draft, Vec::<Replied>::new());
    for (place, message) in conversation.messages.iter().enumerate() {
        let mut asked = None;
        if message.role == Role::Assistant && place > draft.state().lead.len() {
            let millis = conversation.times.get(place - 1).copied();
            asked = Some(draft.serve(&Serving { millis, ..Serving::default() })?.prompt.view().clone());
            if replies.last().is_some_and(|last| options.every_turn || last.state.epoch != draft.state().epoch) {
                rows.push_epoch(&std::mem::take(&mut replies))?;
            }
        }
        draft.add(std::slice::from_ref(message)).map_err(|error| error.in_message(place))?;
        if message.role == Role::Assistant {
            replies.push(Replied { state: draft.state().clone(), asked });
        }
        draft.discard_events();
    }
    rows.push_epoch(&replies)?;
    Ok(rows.done)
}

/// The row of a whole conversation, if that fits the budget.
fn whole(engine: &Engine, mut draft: Draft, messages: &[Message]) -> Result<Option<Masked>> {
    draft.add(messages)?;
    let (state, budget) = (draft.state(), engine.settings.budget);
    // Some templates take quadratic time, so what is plainly too long is not rendered. They all show the user's words.
    let requests = state.history.since(0)?.iter().filter(|entry| entry.is_request());
    if engine.exceeds(&requests.map(|entry| entry.text()).collect::<String>(), budget) {
        return Ok(None);
    }
    let masked = View::of(engine, state, None)?.masked(state.clock, 0..state.len())?;
    Ok((masked.tokens <= budget).then_some(masked))
}

struct Rows<'a> {
    engine: &'a Engine,
    done: Vec<Row>,
}

impl Rows<'_> {
    fn push(&mut self, Masked { ids, mask, tokens }: Masked, epoch: u32) {
        let reused = self.done.last().map_or(0, |before| common_prefix(&ids, &before.ids));
        self.done.push(Row { tokens, reused, epoch, ids, mask });
    }

    /// Adds the row that masks `replies`. A prompt fits the budget but its reply may not, and then gets a row of its own.
    fn push_epoch(&mut self, mut replies: &[Replied]) -> Result<()> {
        let mut rows = Vec::new();
        while let (Some(first), Some((last, earlier))) = (replies.first(), replies.split_last()) {
            let view = View::of(self.engine, &last.state, last.asked.as_ref())?;
            let masked = view.masked(last.state.clock, first.index()..last.state.len())?;
            if masked.tokens <= self.engine.settings.budget {
                rows.push((masked, last.state.epoch));
                break;
            }
            rows.push((self.compacted(last, &view, masked.tokens)?, last.state.epoch));
            replies = earlier;
        }
        rows.into_iter().rev().for_each(|(masked, epoch)| self.push(masked, epoch));
        Ok(())
    }

    /// The row of one reply after a compaction that makes room for it. Without one, the row has `needed` tokens.
    fn compacted(&self, reply: &Replied, view: &View, needed: usize) -> Result<Masked> {
        let (state, index, budget) = (&reply.state, reply.index(), self.engine.settings.budget);
        let outcome = Compactor::new(self.engine, &view.preamble, state, Cause::Budget)?.compact(Cause::Budget)?;
        let longest = longest_text(state.entry(index)?);
        let is_cut = cap_of(&outcome.window, index).is_some_and(|cap| markers::is_cut(longest, cap));
        let masked = outcome.view.masked(state.clock, index..state.len())?;
        if is_cut || outcome.window.start > index || masked.tokens > budget {
            let what = format!("the reply in message {index}, which cannot be cut for training, and its prompt");
            return Err(Error::Budget { what, needed, budget });
        }
        Ok(masked)
    }
}
