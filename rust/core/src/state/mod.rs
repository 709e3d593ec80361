//! A session's state: a pure function of its events, and cheap to clone.
//!
//! Whatever changes a message that was served starts a new epoch, so within one a prompt can only grow.

mod parts;
mod rewind;
mod trail;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::log::Event;
use crate::message::{Message, Role, call_id};
use crate::slots::Table;
use crate::tape::Tape;
pub use parts::{Call, Cause, Entry, Layer, Logged, Note, Plan, Request, Usage, Window, Written};
pub use rewind::{EXTRACTOR, HOOK};
use trail::Trail;

/// Older unanswered calls are given up, so that they cannot slow every later message.
const MAX_OPEN_CALLS: usize = 2048;
/// Older plans are given up: their worker has probably gone.
const MAX_PLANS: usize = 16;
/// Older summaries have long since given way to the digest.
const MAX_WRITTEN: usize = 32;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    pub clock: i64,
    pub layer: Arc<Layer>,
    pub history: Trail<Entry>,
    /// The system messages that open the history, which a checkpoint keeps too.
    pub lead: Tape<Entry>,
    /// The window's pinned message, likewise.
    pinned: Option<Entry>,
    pub turn: u32,
    open_calls: Arc<Vec<(Arc<str>, Call)>>,

    pub slots: Table,
    pub journal: Trail<Logged>,
    /// How many changes of the journal the prompt has told of.
    pub said: usize,

    pub window: Arc<Window>,
    pub notes: Tape<Note>,
    pub epoch: u32,
    pub cause: Cause,
    /// How many messages the last prompt covered.
    pub served: usize,
    /// Whether this epoch has had a prompt.
    pub in_use: bool,
    /// Set when the window no longer fits the history or the settings, and must be frozen anew.
    pub stale: Option<Cause>,
    pub usage: Option<Usage>,

    /// Messages before this one have been given to a summarizer.
    pub asked: usize,
    pub plans: Arc<Vec<Plan>>,
    pub written: Arc<Vec<Written>>,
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
        let pinned = self.pinned.as_ref().filter(|_| self.window.pinned == Some(index));
        pinned.or_else(|| self.lead.get(index)).map_or_else(|| self.history.get(index), Ok)
    }

    /// Whether the prompt has this message. A result that comes after its call was evicted is left out.
    pub fn shows(&self, index: usize, entry: &Entry) -> bool {
        let step = entry.call.map_or(index, |call| call.message as usize);
        step >= self.window.start || step < self.lead.len() || self.window.pinned == Some(step)
    }

    /// The nearest unanswered call with this id.
    pub fn open_call(&self, id: &str) -> Result<Call> {
        self.open_calls.iter().rfind(|(open, _)| **open == *id).map(|&(_, call)| call).ok_or_else(|| {
            let id: String = id.chars().take(64).collect();
            Error::Message(format!("the tool result for {id:?} has no unanswered call with that id before it"))
        })
    }

    pub fn apply(&mut self, event: &Event, millis: i64) -> Result<()> {
        match event {
            Event::Open(clock) => self.clock = *clock,
            Event::Layer(layer) => {
                self.layer = layer.clone();
                self.next_epoch(Cause::Layer);
            }
            Event::Add(message) => self.add(message, None)?,
            Event::AddShortened(message, short) => self.add(message, Some(short.clone()))?,
            Event::Slot(change) => {
                self.slots.apply(change);
                self.journal.push(Logged { change: change.clone(), millis });
            }
            Event::Note(note) => {
                self.notes.push(note.clone());
                self.said = self.journal.len();
            }
            Event::Compact(cause, window) => self.compact(*cause, window)?,
            Event::Break(cause) => self.next_epoch(*cause),
            Event::Plan(plan) => {
                self.asked = plan.end;
                push_bounded(&mut self.plans, [*plan], MAX_PLANS);
            }
            Event::Summary(plan, text) => {
                Arc::make_mut(&mut self.plans).retain(|other| other != plan);
                push_bounded(&mut self.written, text.clone().map(|text| Written { plan: *plan, text }), MAX_WRITTEN);
                Arc::make_mut(&mut self.written).sort_by_key(|written| written.plan.start);
            }
            Event::Serve(_) => (self.served, self.in_use) = (self.len(), true),
            Event::Usage(usage) => self.usage = Some(*usage),
            Event::Rewind(to) => self.rewind(*to)?,
            Event::Reset => {
                self.next_epoch(Cause::Reset);
                let Self { clock, epoch, cause, .. } = *self;
                *self = Self { clock, epoch, cause, layer: self.layer.clone(), ..Self::default() };
            }
        }
        Ok(())
    }

    pub fn change_settings(&mut self) {
        self.usage = None;
        if self.served > 0 {
            self.stale = Some(Cause::Settings);
        }
        self.next_epoch(Cause::Settings);
    }

    /// This state with only what the next prompt needs.
    pub fn trimmed(&self) -> Result<Self> {
        Ok(Self { history: self.history.end(self.start())?, journal: self.journal.end(self.said)?, ..self.clone() })
    }

    fn next_epoch(&mut self, cause: Cause) {
        if self.in_use {
            (self.epoch, self.cause, self.in_use) = (self.epoch.saturating_add(1), cause, false);
        }
    }

    fn add(&mut self, message: &Message, short: Option<Arc<str>>) -> Result<()> {
        let entry = self.link(self.len(), message, short)?;
        if entry.call.is_some_and(|call| (call.message as usize) < self.served) && self.shows(self.len(), &entry) {
            self.next_epoch(Cause::LateResult);
        }
        if message.role.is_system() && self.lead.len() == self.len() {
            self.lead.push(entry.clone());
            self.next_epoch(Cause::Layer);
        }
        self.history.push(entry);
        Ok(())
    }

    /// Counts the turn and pairs results with calls.
    fn link(&mut self, index: usize, message: &Message, short: Option<Arc<str>>) -> Result<Entry> {
        let call = message.answers().filter(|_| message.role == Role::Tool).map(|id| self.open_call(id)).transpose()?;
        if let Some(answered) = call {
            Arc::make_mut(&mut self.open_calls).retain(|&(_, open)| open != answered);
        }
        if !message.calls().is_empty() {
            // Reversed, so that calls of one message that share an id are answered in their order.
            let calls = message.calls().iter().enumerate().rev();
            let opened =
                calls.map(|(place, call)| (call_id(call).into(), Call { message: index as u32, place: place as u16 }));
            push_bounded(&mut self.open_calls, opened, MAX_OPEN_CALLS);
        }
        self.turn = self.turn.saturating_add(u32::from(message.role == Role::User));
        Ok(Entry { message: message.clone(), turn: self.turn, call, short })
    }

    fn compact(&mut self, cause: Cause, window: &Arc<Window>) -> Result<()> {
        if window.start > self.len() || window.pinned.is_some_and(|pinned| pinned >= window.start) {
            return Err(Error::Log("a stored compaction refers to messages that the log does not have".into()));
        }
        self.pinned = window.pinned.map(|index| self.entry(index).cloned()).transpose()?;
        // A session's first prompt may need a compaction too, and that counts.
        self.in_use |= self.epoch == 0;
        self.next_epoch(cause);
        (self.window, self.notes, self.said, self.stale) = (window.clone(), Tape::default(), self.journal.len(), None);
        Ok(())
    }
}

fn push_bounded<T: Clone>(list: &mut Arc<Vec<T>>, items: impl IntoIterator<Item = T>, most: usize) {
    let list = Arc::make_mut(list);
    list.extend(items);
    list.drain(..list.len().saturating_sub(most));
}
