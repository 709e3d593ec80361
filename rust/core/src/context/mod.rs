//! One session at one position of its log, and every operation on it.
//!
//! A [`Context`] never changes. An operation works on a [`Draft`], which applies its events to a copy, and ends in a
//! [`Commit`]: the record to append and the context that holds once the log has it. So a call that fails, or that loses
//! a race to another worker, has nothing to undo. Its draft is simply dropped.

mod calibrate;
mod checkpoints;
mod extras;
mod facts;
mod follow;
mod forms;
mod indexed;
mod intake;
mod json;
mod notes;
mod once;
mod sampled;
mod samples;
mod serve;
mod served;
mod summaries;
mod totals;
mod unseen;

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::blocks::whole_text;
use crate::engine::Engine;
use crate::error::Result;
use crate::log::{self, FORMAT, Record, Stamp};
use crate::message::Message;
use crate::prompt::{View, markers};
use crate::state::{Cause, Entry, Event, Request, State};
use crate::work::Work;
pub use checkpoints::last_checkpoint;
use forms::Forms;
pub use forms::{MessagesSoFar, TextSoFar};
use indexed::Indexed;
pub use sampled::Completion;
pub use samples::{Sample, samples};
pub use serve::{Response, Serving};
use served::Served;
pub use served::{Dropped, Layers, Prompt};
pub use summaries::{Brief, Summarized};
pub use totals::Totals;
use totals::{Committed, LayerSizes};

#[derive(Clone)]
pub struct Context {
    engine: Arc<Engine>,
    state: State,
    position: usize,
    /// The checksum of the log's last record.
    checksum: Option<u32>,
    /// The hash, the place and the format of the log's last settings record. All are 0 before it has one.
    settings: u64,
    settings_at: usize,
    format: u8,
    /// The position of the checkpoint beside the log, and after how many more bytes of records one is due in the log.
    checkpointed: usize,
    checkpoint_due_in: usize,
    /// The last prompt, unless the settings have changed since.
    previous: Option<Arc<Served>>,
    previous_position: Option<usize>,
    /// Whether anything has happened since the last prompt.
    changed: bool,
    /// The newest view that this process built. A worker that was behind extends it, and need not start afresh.
    view: Option<Arc<View>>,
    /// Recall's index of the history up to some message. It grows when recall needs it, and later contexts share it.
    index: Arc<Mutex<Indexed>>,
    /// The forms in which earlier prompts were read, which later contexts share too.
    forms: Arc<Forms>,
    /// What the commit that made this context did, if that was in this process.
    committed: Committed,
}

/// A context with events that are not in the log yet.
#[derive(Clone)]
pub struct Draft {
    context: Context,
    stamp: Stamp,
    events: Vec<Event>,
    /// The records that have been ended, and how many of the events they have.
    records: Vec<Vec<u8>>,
    recorded: usize,
    /// A checkpoint of the log so far, to go before everything else.
    checkpoint: Option<Arc<[u8]>>,
    /// Whether the log needs this manager's settings record first, and whether those are other settings than it has.
    /// They can be the same when an earlier release wrote the log.
    writes_settings: bool,
    changes_settings: bool,
    /// Whether the context's view is of a request that came after its last prompt.
    is_ahead: bool,
}

/// What to append to the log, and the context that holds once it is there.
pub struct Commit {
    pub context: Context,
    /// The records are this checkpoint, [`Engine::record`] if `writes_settings`, and `records`.
    checkpoint: Option<Arc<[u8]>>,
    writes_settings: bool,
    records: Vec<Vec<u8>>,
}

impl Context {
    /// The context of an empty log. `clock` is the local time in seconds.
    pub fn new(engine: Arc<Engine>, clock: i64) -> Self {
        Self {
            checkpoint_due_in: checkpoints::first_due_in(&engine),
            engine,
            state: State { clock, ..State::default() },
            position: 0,
            checksum: None,
            settings: 0,
            settings_at: 0,
            format: 0,
            checkpointed: 0,
            previous: None,
            previous_position: None,
            changed: true,
            view: None,
            index: Arc::default(),
            forms: Arc::default(),
            committed: Committed::default(),
        }
    }

    /// The context after more records.
    pub fn read(&self, records: &[&[u8]]) -> Result<Self> {
        Work::count(|work| work.replayed_records += records.len());
        let mut context = self.clone();
        for record in records {
            match log::read(record, context.format, &self.engine.record)? {
                Record::Settings { format, hash } => context.take_settings(format, hash),
                Record::Events(stamp, events) => events.iter().try_for_each(|event| context.apply(event, stamp))?,
                Record::Checkpoint => {}
            }
            context.pass(record);
        }
        Ok(context)
    }

    pub fn draft(&self, stamp: Stamp) -> Draft {
        let own = &self.engine.record;
        let (writes_settings, changes_settings) = (self.settings != own.hash, !own.means_the_same_as(self.settings));
        let mut context = self.clone();
        let checkpoint = self.checkpoint_record().inspect(|record| context.pass(record));
        if writes_settings {
            context.take_settings(FORMAT, own.hash);
            context.pass(&own.bytes);
        }
        if changes_settings {
            context.state.open(self.state.clock);
            context.forget_prompt();
        }
        Draft {
            context,
            stamp,
            events: Vec::new(),
            records: Vec::new(),
            recorded: 0,
            checkpoint,
            writes_settings,
            changes_settings,
            is_ahead: false,
        }
    }

    /// A copy for another log with the same records, which from here on shares nothing that changes.
    pub fn fork(&self) -> Self {
        Self { index: self.copy_of_index(), forms: Arc::default(), checkpointed: 0, ..self.clone() }
    }

    /// How many records the log has.
    pub fn position(&self) -> usize {
        self.position
    }

    /// The checksum that ends the log's last record. A record has a nonce, so this tells the log from one that lost
    /// records in a store's failover and has grown back to the same length.
    pub fn checksum(&self) -> Option<u32> {
        self.checksum
    }

    /// How many messages the session has.
    pub fn length(&self) -> usize {
        self.state.len()
    }

    /// About how many tokens it holds: those of its last prompt, and a guess for each message since.
    pub fn size(&self) -> usize {
        const TOKENS_A_MESSAGE: usize = 256;
        let prompt = self.previous.as_ref().map_or(0, |served| served.request.tokens);
        prompt.saturating_add(self.length().saturating_sub(self.state.served).saturating_mul(TOKENS_A_MESSAGE))
    }

    /// The last prompt.
    pub fn prompt(&self) -> Result<Option<Prompt>> {
        self.previous.as_ref().map(|served| served.prompt(self.view.as_ref())).transpose()
    }

    /// Messages as the log has them, with the cache marks where the client last had them.
    pub fn messages(&self, range: std::ops::Range<usize>) -> Result<Vec<Message>> {
        let state = &self.state;
        let as_sent = |(index, entry): (usize, &Entry)| {
            let message = &state.lead.get(index).unwrap_or(entry).message;
            if state.marks.have_moved { state.marks.placed(index, message, message, true) } else { message.clone() }
        };
        Ok(range.clone().zip(state.history.range(range)?).map(as_sent).collect())
    }

    /// Whether a message is the user's own words, and not a harness's output that came as a user message.
    pub fn is_request(&self, index: usize) -> Result<bool> {
        Ok(self.state.entry(index)?.is_request())
    }

    /// The whole text of the tool result with this handle.
    pub fn result(&self, handle: &str) -> Result<Option<String>> {
        let index = markers::handle_index(handle).filter(|&index| index < self.state.len());
        let entry = index.map(|index| self.state.entry(index)).transpose()?;
        Ok(entry.filter(|entry| entry.is_result()).map(|entry| whole_text(&entry.message).into_owned()))
    }

    /// Notes that the next record is these settings.
    fn take_settings(&mut self, format: u8, hash: u64) {
        (self.format, self.settings, self.settings_at) = (format, hash, self.position);
    }

    /// Moves past a record whose events have been applied.
    fn pass(&mut self, record: &[u8]) {
        (self.position, self.checksum) = (self.position.saturating_add(1), log::checksum_in(record));
        self.checkpoint_due_in = match log::Checkpoint::in_record(record) {
            Some(checkpoint) => checkpoints::due_after(checkpoint.len()),
            None => self.checkpoint_due_in.saturating_sub(record.len()),
        };
    }

    /// A prompt that was made under other settings cannot be extended.
    fn forget_prompt(&mut self) {
        (self.previous, self.view, self.changed) = (None, None, true);
    }

    fn apply(&mut self, event: &Event, stamp: Stamp) -> Result<()> {
        if self.format == 1 && !self.state.window.is_from_release_1 {
            Arc::make_mut(&mut self.state.window).is_from_release_1 = true;
        }
        self.state.apply(&self.engine.rules, event, stamp.millis)?;
        match event {
            Event::Open(_) => self.forget_prompt(),
            Event::Serve(request) => drop(self.remember(request.clone(), stamp.millis, None, None)),
            Event::Reset => (self.index, self.changed) = (Arc::default(), true),
            _ => self.changed = true,
        }
        Ok(())
    }

    /// Notes that the record being applied serves a prompt of the present state.
    fn remember(
        &mut self,
        request: Request,
        millis: i64,
        view: Option<Arc<View>>,
        compaction: Option<Cause>,
    ) -> Arc<Served> {
        let position = self.position.saturating_add(1);
        let served = Arc::new(Served {
            engine: self.engine.clone(),
            state: self.state.clone(),
            view: view.clone().map(Into::into).unwrap_or_default(),
            sizes: LayerSizes::after(self.previous.as_deref(), &self.state),
            marked: OnceLock::new(),
            forms: self.forms.clone(),
            request,
            position,
            previous: self.previous_position.replace(position),
            millis,
            compaction,
            format: self.format,
        });
        (self.previous, self.view, self.changed) = (Some(served.clone()), view.or(self.view.take()), false);
        served
    }
}

impl Draft {
    fn emit(&mut self, event: Event) -> Result<()> {
        self.context.apply(&event, self.stamp)?;
        self.events.push(event);
        Ok(())
    }

    /// Returns nothing if nothing happened.
    pub fn commit(mut self) -> Result<Option<Commit>> {
        if self.events.is_empty() {
            return Ok(None);
        }
        if self.recorded < self.events.len() {
            self.end_record()?;
        }
        self.context.committed = Committed::of(&self.events);
        let Self { context, checkpoint, writes_settings, records, .. } = self;
        Ok(Some(Commit { context, checkpoint, writes_settings, records }))
    }

    /// Puts the events so far into a record of their own, since a log can branch only between records.
    fn end_record(&mut self) -> Result<()> {
        if self.changes_settings && self.records.is_empty() {
            self.events.insert(0, Event::Open(self.context.state.clock));
        }
        let record = log::events_record(self.stamp, &self.events[self.recorded..])?;
        self.context.pass(&record);
        self.records.push(record);
        self.recorded = self.events.len();
        Ok(())
    }

    pub fn length(&self) -> usize {
        self.context.length()
    }

    pub(crate) fn state(&self) -> &State {
        &self.context.state
    }

    /// Forgets the events so far, for a caller that keeps no log.
    pub(crate) fn discard_events(&mut self) {
        self.events.clear();
        (self.records, self.recorded) = (Vec::new(), 0);
    }

    pub fn reset(&mut self) -> Result<()> {
        self.emit(Event::Reset)
    }
}

impl Commit {
    pub fn records(&self) -> Vec<&[u8]> {
        let settings = self.writes_settings.then(|| self.context.engine.record());
        self.checkpoint.as_deref().into_iter().chain(settings).chain(self.records.iter().map(Vec::as_slice)).collect()
    }
}
