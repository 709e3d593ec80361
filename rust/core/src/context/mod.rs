//! One session at one position of its log.
//!
//! A context never changes, so a failed call or a lost race leaves nothing to undo: its draft is simply dropped.

mod facts;
mod intake;
mod notes;
mod serve;
mod served;
mod summaries;
mod tally;

use std::sync::Arc;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use crate::engine::Engine;
use crate::error::Result;
use crate::log::{self, Checkpoint, Event, Record, Stamp};
use crate::message::Message;
use crate::prompt::{View, blocks};
use crate::recall::Index;
use crate::state::{Request, State};
pub use serve::Serving;
pub use served::Prompt;
pub use summaries::Summarized;
pub use tally::Tally;
use tally::{Counted, News};

/// A checkpoint is made at the first prompt that comes this many records after the last one.
const CHECKPOINT_EVERY: usize = 128;

#[derive(Clone)]
pub struct Context {
    engine: Arc<Engine>,
    state: State,
    position: usize,
    /// A hash of the log's settings record, or 0 before it has one.
    settings: u64,
    checkpointed: usize,
    /// The last prompt, unless the settings have changed since.
    previous: Option<Arc<Prompt>>,
    previous_position: Option<usize>,
    /// Whether anything has happened since then.
    changed: bool,
    /// The newest view that this process built, which spares a catching-up worker the whole prompt.
    view: Option<Arc<View>>,
    /// Covers a prefix of the history, and grows when recall needs it. It holds only messages that the log has.
    index: Arc<Mutex<Index>>,
    /// What the last commit in this process did.
    news: News,
}

/// A context with events that are not in the log yet.
pub struct Draft {
    context: Context,
    stamp: Stamp,
    events: Vec<Event>,
    new_settings: bool,
}

/// What to append to the log, and the context that holds once it is there.
pub struct Commit {
    pub context: Context,
    /// Whether [`Engine::record`] goes first.
    pub new_settings: bool,
    pub record: Vec<u8>,
}

impl Context {
    /// The context of an empty log. `clock` is the local time in seconds.
    pub fn new(engine: Arc<Engine>, clock: i64) -> Self {
        let mut state = State::default();
        state.clock = clock;
        Self {
            engine,
            state,
            position: 0,
            settings: 0,
            checkpointed: 0,
            previous: None,
            previous_position: None,
            changed: true,
            view: None,
            index: Arc::default(),
            news: News::default(),
        }
    }

    pub fn from_checkpoint(engine: Arc<Engine>, bytes: &[u8]) -> Result<Self> {
        let Checkpoint { position, millis, request, settings, state } = Checkpoint::read(bytes)?;
        let mut context = Self { state, position: position.saturating_sub(1), settings, ..Self::new(engine, 0) };
        context.remember(request, millis, None);
        Ok(Self { position, checkpointed: position, ..context })
    }

    /// The context after more records.
    pub fn read(&self, records: &[&[u8]]) -> Result<Self> {
        let mut context = self.clone();
        for record in records {
            match log::read(record)? {
                Record::Settings => context.adopt(xxh3_64(record)),
                Record::Events(stamp, events) => events.iter().try_for_each(|event| context.apply(event, stamp))?,
            }
            context.position = context.position.saturating_add(1);
        }
        Ok(context)
    }

    pub fn draft(&self, stamp: Stamp) -> Draft {
        let new_settings = self.settings != self.engine.record_hash;
        let mut draft = Draft { context: self.clone(), stamp, events: Vec::new(), new_settings };
        if new_settings {
            draft.context.adopt(self.engine.record_hash);
            draft.context.position = self.position.saturating_add(1);
        }
        draft
    }

    /// A copy for another log with the same records, which from here on shares nothing that changes.
    pub fn fork(&self) -> Self {
        let index = self.index.try_lock().map(|index| index.clone()).filter(|index| index.len() <= self.state.len());
        Self { index: Arc::new(index.unwrap_or_default().into()), checkpointed: 0, ..self.clone() }
    }

    /// How many records the log has.
    pub fn position(&self) -> usize {
        self.position
    }

    /// How many messages the session has.
    pub fn length(&self) -> usize {
        self.state.len()
    }

    /// The last prompt.
    pub fn prompt(&self) -> Option<&Arc<Prompt>> {
        self.previous.as_ref()
    }

    /// Messages as the log has them.
    pub fn messages(&self, range: std::ops::Range<usize>) -> Result<Vec<Message>> {
        Ok(self.state.history.range(range)?.iter().map(|entry| entry.message.clone()).collect())
    }

    /// The whole text of the tool result with this handle.
    pub fn result(&self, handle: &str) -> Result<Option<String>> {
        let index = blocks::handle_index(handle).filter(|&index| index < self.state.len());
        let entry = index.map(|index| self.state.entry(index)).transpose()?;
        Ok(entry.filter(|entry| entry.call.is_some()).map(|entry| entry.message.text().into_owned()))
    }

    fn adopt(&mut self, settings: u64) {
        self.state.change_settings();
        (self.settings, self.previous, self.view, self.changed) = (settings, None, None, true);
    }

    fn apply(&mut self, event: &Event, stamp: Stamp) -> Result<()> {
        self.state.apply(event, stamp.millis)?;
        match event {
            Event::Serve(request) => self.remember(request.clone(), stamp.millis, None),
            Event::Rewind(_) | Event::Reset => (self.index, self.changed) = (Arc::default(), true),
            _ => self.changed = true,
        }
        Ok(())
    }

    /// Notes that the record being applied serves a prompt of the present state.
    fn remember(&mut self, request: Request, millis: i64, view: Option<Arc<View>>) {
        let position = self.position.saturating_add(1);
        let previous = self.previous_position.replace(position);
        self.previous = Some(Arc::new(Prompt {
            engine: self.engine.clone(),
            state: self.state.clone(),
            view: view.clone().map(Into::into).unwrap_or_default(),
            counted: Counted::after(self.previous.as_deref(), &self.state),
            request,
            position,
            previous,
            millis,
        }));
        self.view = view.or(self.view.take());
        self.changed = false;
    }
}

impl Draft {
    fn emit(&mut self, event: Event) -> Result<()> {
        self.context.apply(&event, self.stamp)?;
        self.events.push(event);
        Ok(())
    }

    /// Nothing, if nothing happened.
    pub fn commit(mut self) -> Result<Option<Commit>> {
        if self.events.is_empty() {
            return Ok(None);
        }
        if self.new_settings {
            self.events.insert(0, Event::Open(self.context.state.clock));
        }
        self.context.news = self.news();
        let record = log::events_record(self.stamp, &self.events)?;
        self.context.position = self.context.position.saturating_add(1);
        Ok(Some(Commit { context: self.context, new_settings: self.new_settings, record }))
    }

    /// Forgets the events so far, for a caller that keeps no log.
    pub(crate) fn discard_events(&mut self) {
        self.events.clear();
    }

    pub fn reset(&mut self) -> Result<()> {
        self.emit(Event::Reset)
    }
}

impl Commit {
    /// A checkpoint, if one is due. It is no part of the log, so a store may lose it.
    pub fn checkpoint(&mut self) -> Result<Option<Vec<u8>>> {
        let Context { position, settings, checkpointed, .. } = self.context;
        let is_due = position - checkpointed >= CHECKPOINT_EVERY && self.context.state.window.start > 0;
        let Some(prompt) = self.context.previous.as_ref().filter(|prompt| is_due && prompt.position == position) else {
            return Ok(None);
        };
        let (request, state) = (prompt.request.clone(), prompt.state.trimmed()?);
        self.context.checkpointed = position;
        Checkpoint { position, millis: prompt.millis, request, settings, state }.write().map(Some)
    }
}
