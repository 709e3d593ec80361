//! A session's state, which is a pure function of its events and is cheap to clone.
//!
//! An *epoch* is a run of prompts of which each extends the one before. Whatever changes a message that has been served
//! starts a new epoch, so within one a prompt can only grow.

mod calibration;
mod event;
mod parts;
mod rewind;
mod roles;
mod sampled;
mod trimmed;

use std::ops::Range;
use std::sync::Arc;

use shared_vec::SharedVec;

use crate::agent::is_observation;
use crate::blocks::is_async;
use crate::error::{Error, Result};
use crate::marks::{Marks, marks_of};
use crate::message::{Message, Role, call_id};
use crate::slots::{Rules, Table};
pub use calibration::{Calibration, Line, Usage};
pub use event::Event;
pub use parts::{
    Call, Cause, Entry, Extra, Followed, Hidden, Instructions, Mask, Memory, Note, OpenCall, Receipt, Request, Section,
    SummaryRequest, TimedChange, Window, WrittenSummary,
};
pub use rewind::{EXTRACTOR, HOOK};
use roles::Roles;
pub use sampled::{Sampled, Sampling};
pub use trimmed::TrimmedList;

/// Past this many unanswered calls the oldest are given up, so that they cannot slow every later message.
const MAX_OPEN_CALLS: usize = 2048;
/// Past this many unanswered requests for a summary the oldest are given up: their worker has probably gone.
const MAX_AWAITED: usize = 16;
/// Only this many written summaries are kept. The built-in summary has long since replaced older ones in the prompt.
const MAX_WRITTEN: usize = 32;
/// A failed call is repeated soon, so only this many receipts are kept.
const MAX_RECEIPTS: usize = 256;

#[derive(Clone, Default)]
pub struct State {
    /// The local time that templates see. It is frozen, so that the prefix does not change at midnight.
    pub clock: i64,
    pub instructions: Arc<Instructions>,
    pub history: TrimmedList<Entry>,
    pub roles: Roles,
    /// The system messages that open the history. They are also here because a checkpoint trims the history, and it is
    /// only here that they are replaced.
    pub lead: SharedVec<Entry>,
    /// The messages that `window.pinned` lists, for the same reason.
    pub pinned: Arc<Vec<Entry>>,
    /// How many user messages there are.
    pub turn: u32,
    /// How many results of an agent's steps there are.
    pub steps: u32,
    /// The messages that the application has pinned, in order.
    pub pins: Arc<Vec<usize>>,
    pub open_calls: Arc<Vec<OpenCall>>,
    pub marks: Marks,
    /// Set while the history is exactly one that came with no session id.
    pub followed: Option<Followed>,
    pub receipts: Arc<Vec<Receipt>>,

    pub slots: Table,
    /// Every change to a slot, in order.
    pub journal: TrimmedList<TimedChange>,
    /// How many changes of the journal the prompt has told of.
    pub changes_told: usize,

    pub window: Arc<Window>,
    pub notes: SharedVec<Note>,
    pub extras: Arc<Vec<Extra>>,
    /// The messages that followed extras which have been withdrawn. Reasoning that a provider signed is void in them.
    pub after_withdrawn: SharedVec<Range<usize>>,
    pub epoch: u32,
    /// Goes up whenever an earlier view can no longer be built on. Withdrawing extras starts an epoch without that.
    pub rewrites: u32,
    /// Why this epoch began.
    pub cause: Cause,
    /// How many messages the last prompt covered.
    pub served: usize,
    /// Whether this epoch has had a prompt.
    pub in_use: bool,
    /// Set when the window no longer fits the history or the settings, so that the next prompt must choose a new one.
    pub stale: Option<Cause>,
    pub calibration: Calibration,

    /// Messages before this one have been given to a summarizer.
    pub asked: usize,
    /// The requests that a summarizer has not answered yet.
    pub awaited: Arc<Vec<SummaryRequest>>,
    pub written: Arc<Vec<WrittenSummary>>,
}

impl State {
    pub fn len(&self) -> usize {
        self.history.len()
    }

    /// The first message after the lead that is not evicted.
    pub fn start(&self) -> usize {
        self.window.start.max(self.lead.len())
    }

    pub fn entry(&self, index: usize) -> Result<&Entry> {
        let pinned = self.window.pinned.binary_search(&index).ok().and_then(|place| self.pinned.get(place));
        pinned.or_else(|| self.lead.get(index)).map_or_else(|| self.history.get(index), Ok)
    }

    pub fn whole_history(&self) -> Result<impl Iterator<Item = &Entry>> {
        Ok(self.lead.iter().chain(self.history.since(self.lead.len())?))
    }

    /// Whether the prompt has this message. A result that comes after its call was evicted is left out.
    pub fn shows(&self, index: usize, entry: &Entry) -> bool {
        let step = entry.call.map_or(index, |call| call.message as usize);
        step >= self.window.start || step < self.lead.len() || self.window.pinned.binary_search(&step).is_ok()
    }

    /// Whether `message`, if it came next, would be the result of an agent's step.
    pub fn is_result(&self, message: &Message) -> bool {
        let reply = self.history.at_hand().last().map(|entry| &entry.message);
        let reply = reply.filter(|reply| reply.role == Role::Assistant && reply.calls().is_empty());
        // Only the window is looked at, because a checkpoint has nothing before it.
        let before = self.len().checked_sub(2).filter(|&index| index >= self.start());
        let last = || self.history.get(before?).ok().filter(|entry| entry.is_result()).map(Entry::text);
        match message.role {
            Role::User => reply.is_some_and(|reply| is_observation(&message.text(), &reply.text(), last().as_deref())),
            role => role == Role::Tool,
        }
    }

    /// The pinned messages and then those of the window, each with its place in the history.
    pub fn present(&self) -> Result<impl DoubleEndedIterator<Item = (usize, &Entry)> + Clone> {
        let recent = (self.start()..self.len()).zip(self.history.since(self.start())?);
        Ok(self.window.pinned.iter().copied().zip(self.pinned.iter()).chain(recent))
    }

    /// Whether the model has reasoned since the user's last request.
    pub fn loop_has_reasoning(&self) -> Result<bool> {
        let mut open = self.present()?.rev().take_while(|(_, entry)| !entry.is_request());
        Ok(open.any(|(_, entry)| entry.message.has_reasoning()))
    }

    /// The nearest unanswered call with this id.
    pub fn open_call(&self, id: &str) -> Result<Call> {
        self.open_calls.iter().rfind(|open| *open.id == *id).map(|open| open.call).ok_or_else(|| {
            let id: String = id.chars().take(64).collect();
            Error::Message(format!("the tool result for {id:?} has no unanswered call with that id before it"))
        })
    }

    pub fn apply(&mut self, rules: &Rules, event: &Event, millis: i64) -> Result<()> {
        match event {
            Event::Open(clock) => self.open(*clock),
            Event::Instructions(instructions) => {
                (self.instructions, self.followed) = (instructions.clone(), self.followed.map(Followed::uninstructed));
                self.next_epoch(Cause::Instructions);
            }
            Event::Lead(messages) => {
                let replaced = |(place, entry): (usize, &Entry)| Entry {
                    message: messages.get(place).unwrap_or(&entry.message).clone(),
                    ..entry.clone()
                };
                self.lead = self.lead.iter().enumerate().map(replaced).collect();
                self.followed = self.followed.map(Followed::uninstructed);
                self.next_epoch(Cause::Instructions);
            }
            Event::Add(message) => self.add(message, None, None)?,
            Event::AddShortened(message, short) => self.add(message, Some(short.clone()), None)?,
            Event::AddSampled(sampling) => self.add_sampled(sampling)?,
            Event::Receipt(receipt) => push_bounded(&mut self.receipts, [*receipt], MAX_RECEIPTS),
            Event::Slot(change) => {
                self.slots.apply(rules, change);
                self.journal.push(TimedChange { change: change.clone(), millis });
            }
            Event::Note(note) => {
                self.notes.push(note.clone());
                self.changes_told = self.journal.len();
            }
            Event::Extra(extra) => Arc::make_mut(&mut self.extras).push(extra.clone()),
            Event::Withdraw => {
                if let Some(first) = std::mem::take(&mut self.extras).first() {
                    self.after_withdrawn.push(first.index..self.len());
                }
                let rewrites = self.rewrites;
                self.next_epoch(Cause::Withdrawn);
                self.rewrites = rewrites;
            }
            Event::Pin(index) => {
                self.entry(*index)?;
                if let Err(place) = self.pins.binary_search(index) {
                    Arc::make_mut(&mut self.pins).insert(place, *index);
                }
            }
            Event::Unpin(index) => Arc::make_mut(&mut self.pins).retain(|pin| pin != index),
            Event::Compact(cause, window) => self.compact(*cause, window)?,
            Event::Break(cause) => self.next_epoch(*cause),
            Event::SummaryRequest(request) => {
                self.asked = request.end;
                push_bounded(&mut self.awaited, [*request], MAX_AWAITED);
            }
            Event::Summary(request, text) => {
                Arc::make_mut(&mut self.awaited).retain(|other| other != request);
                push_bounded(
                    &mut self.written,
                    text.clone().map(|text| WrittenSummary { request: *request, text }),
                    MAX_WRITTEN,
                );
                Arc::make_mut(&mut self.written).sort_by_key(|written| written.request.start);
            }
            Event::Serve(_) | Event::Unseen => (self.served, self.in_use) = (self.len(), true),
            Event::Followed(followed) => self.followed = Some(*followed),
            Event::Marks(marks) => self.marks = Marks { list: marks.iter().cloned().collect(), have_moved: true },
            Event::Calibration(calibration) => self.calibration = *calibration,
            Event::Rewind(to) => self.rewind(rules, *to)?,
            Event::Reset => {
                self.next_epoch(Cause::Reset);
                let Self { clock, epoch, rewrites, cause, .. } = *self;
                *self =
                    Self { clock, epoch, rewrites, cause, instructions: self.instructions.clone(), ..Self::default() };
            }
        }
        Ok(())
    }

    /// Begins under new settings. The window was chosen under the old ones, so it has to be chosen again.
    pub fn open(&mut self, clock: i64) {
        (self.clock, self.calibration) = (clock, Calibration::default());
        if self.served > 0 {
            self.stale = Some(Cause::Settings);
        }
        self.next_epoch(Cause::Settings);
    }

    /// This state with only what the next prompt needs.
    pub fn trimmed(&self) -> Result<Self> {
        Ok(Self {
            history: self.history.trimmed_to(self.start())?,
            journal: self.journal.trimmed_to(self.changes_told)?,
            ..self.clone()
        })
    }

    fn next_epoch(&mut self, cause: Cause) {
        self.rewrites = self.rewrites.wrapping_add(1);
        if self.in_use {
            (self.epoch, self.cause, self.in_use) = (self.epoch.saturating_add(1), cause, false);
        }
    }

    fn add(&mut self, message: &Message, short: Option<Arc<str>>, sampled: Option<Arc<Sampled>>) -> Result<()> {
        let is_result = self.is_result(message);
        self.steps = self.steps.saturating_add(u32::from(is_result));
        let entry =
            Entry { step: if is_result { self.steps } else { 0 }, sampled, ..self.link(self.len(), message, short)? };
        if entry.call.is_some_and(|call| (call.message as usize) < self.served) && self.shows(self.len(), &entry) {
            self.next_epoch(Cause::LateResult);
        }
        if message.role.is_system() && self.lead.len() == self.len() {
            self.lead.push(entry.clone());
            self.next_epoch(Cause::Instructions);
        }
        self.marks.list.append(marks_of(self.len(), message));
        self.followed = None;
        self.roles.push(self.len(), message.role);
        self.history.push(entry);
        Ok(())
    }

    /// Makes the entry for a message: counts its turn, opens its calls, and finds the call that it answers.
    fn link(&mut self, index: usize, message: &Message, short: Option<Arc<str>>) -> Result<Entry> {
        let call = message.answers().filter(|_| message.role == Role::Tool).and_then(|id| self.open_call(id).ok());
        if let Some(answered) = call {
            Arc::make_mut(&mut self.open_calls).retain(|open| open.call != answered);
        } else if message.role != Role::Tool && !self.window.is_from_release_1 {
            self.stop_waiting(index);
        }
        if !message.calls().is_empty() {
            // Reversed, so that calls of one message that share an id are answered in their order.
            let calls = message.calls().iter().enumerate().rev();
            let opened = calls.map(|(place, call)| OpenCall {
                id: call_id(call).into(),
                call: Call { message: index as u32, place: place as u16 },
            });
            push_bounded(&mut self.open_calls, opened, MAX_OPEN_CALLS);
        }
        self.turn = self.turn.saturating_add(u32::from(message.role == Role::User));
        Ok(Entry { message: message.clone(), turn: self.turn, step: 0, call, short, sampled: None })
    }

    /// Closes the last reply's calls that the model goes on without. Their results will stand where they come.
    fn stop_waiting(&mut self, index: usize) {
        let Some(last) = self.open_calls.last().map(|open| open.call.message) else { return };
        // Only the message after the reply's results does this, and a checkpoint always has that reply.
        let Ok([reply, results @ ..]) = self.history.range(last as usize..index) else { return };
        if results.iter().all(|entry| entry.message.role == Role::Tool) && reply.message.calls().iter().any(is_async) {
            let calls = reply.message.calls();
            let is_over = |call: Call| call.message == last && calls.get(usize::from(call.place)).is_some_and(is_async);
            Arc::make_mut(&mut self.open_calls).retain(|open| !is_over(open.call));
        }
    }

    fn compact(&mut self, cause: Cause, window: &Arc<Window>) -> Result<()> {
        if window.start > self.len() || !window.pinned.iter().chain([&window.start]).is_sorted_by(|a, b| a < b) {
            return Err(Error::Log("a stored compaction refers to messages that the log does not have".into()));
        }
        self.pinned = Arc::new(window.pinned.iter().map(|&index| self.entry(index).cloned()).collect::<Result<_>>()?);
        // A session's first prompt may need a compaction too, and that counts.
        self.in_use |= self.epoch == 0;
        self.next_epoch(cause);
        (self.window, self.notes, self.changes_told, self.stale) =
            (window.clone(), SharedVec::default(), self.journal.len(), None);
        self.after_withdrawn = SharedVec::default();
        Ok(())
    }
}

fn push_bounded<T: Clone>(list: &mut Arc<Vec<T>>, items: impl IntoIterator<Item = T>, most: usize) {
    let list = Arc::make_mut(list);
    list.extend(items);
    list.drain(..list.len().saturating_sub(most));
}
