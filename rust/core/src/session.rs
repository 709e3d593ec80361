//! A conversation whose log is in memory.
//!
//! A change is drafted on the cached state and appended only if the log has not moved. If another thread was first,
//! the session reads what is new and drafts the change again. No lock is held while a change is drafted, so a caller
//! may let other threads run during that time, and a `fork` that happens then leaves no lock taken.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::context::{Completion, Context, Draft, Prompt, Response, Sample, Serving, samples};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::history::History;
use crate::log::Stamp;
use crate::memory::{Key, MemoryStore};
use crate::message::Message;
use crate::reply::Reply;
use crate::slots::Status;
use crate::state::Instructions;

/// A context, and the id of the log that it comes from. A log gets its id with its first records.
#[derive(Clone)]
pub struct Head {
    pub log_id: Arc<[u8]>,
    pub context: Arc<Context>,
}

/// A guess at the end of one log, which the store confirms on every call.
pub struct CachedState {
    engine: Arc<Engine>,
    /// The seconds by which local time is ahead of UTC, for the date that a template may print.
    utc_offset: i64,
    head: Mutex<Head>,
    /// The system prompt and tools that the session was last opened with, for whichever caller starts its log.
    pub instructions: Mutex<Option<Arc<Instructions>>>,
}

impl CachedState {
    pub fn new(engine: Arc<Engine>, utc_offset: i64) -> Self {
        Self { head: Self::empty(&engine, utc_offset).into(), engine, utc_offset, instructions: Mutex::default() }
    }

    fn empty(engine: &Arc<Engine>, utc_offset: i64) -> Head {
        let clock = Stamp::now().millis / 1000 + utc_offset;
        Head { log_id: Arc::default(), context: Context::new(engine.clone(), clock).into() }
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    pub fn head(&self) -> Head {
        self.head.lock().clone()
    }

    pub fn set_head(&self, head: Head) {
        // The old head is freed after the lock is released.
        let _old = std::mem::replace(&mut *self.head.lock(), head);
    }

    /// Forgets a log that no longer exists.
    pub fn clear(&self) {
        self.set_head(Self::empty(&self.engine, self.utc_offset));
        *self.instructions.lock() = None;
    }
}

/// Where a session's log is kept, and for how long after each use.
pub struct LogPlace {
    pub store: Arc<MemoryStore>,
    pub key: Arc<Key>,
    pub ttl: Option<Duration>,
}

/// One conversation, from [`crate::ContextManager::session`].
///
/// Threads may share it, and a call that fails changes nothing.
pub struct Session {
    cached: Arc<CachedState>,
    place: LogPlace,
    /// The system prompt and tools that every change of this object sets.
    instructions: Option<Arc<Instructions>>,
}

impl Session {
    /// Adds messages: all of them, or none if one is refused.
    pub fn add(&self, messages: &[Message]) -> Result<()> {
        self.update(|draft| draft.add(messages)).map(drop)
    }

    /// Adds messages that every later prompt has word for word, however old they get. Fails if they cannot fit.
    pub fn add_pinned(&self, messages: &[Message]) -> Result<()> {
        self.update(|draft| draft.add_pinned(messages)).map(drop)
    }

    /// Lets the message at this place in the history leave at a later compaction. Says whether it was pinned.
    pub fn unpin(&self, index: usize) -> Result<bool> {
        Ok(self.update(|draft| draft.unpin(index))?.0)
    }

    /// Makes the history equal `messages`, for a client that sends all of it each time.
    ///
    /// What is new is added. If an earlier message was edited or removed, the session first goes back to it.
    ///
    /// ```
    /// # use ctxmode_core::{ContextManager, Message, Model, Settings};
    /// # let session = ContextManager::new(Model::hosted("gpt-4o")?, Settings::default())?.session();
    /// session.sync(&[Message::user("Hello"), Message::assistant("Hi!"), Message::user("Book a table.")])?;
    /// let edited = [Message::user("Hello"), Message::assistant("Hi!"), Message::user("Book a taxi.")];
    /// session.sync(&edited)?;
    /// assert_eq!(session.messages()?, edited);
    /// # Ok::<(), ctxmode_core::Error>(())
    /// ```
    pub fn sync(&self, messages: &[Message]) -> Result<()> {
        self.update(|draft| draft.sync(messages)).map(drop)
    }

    /// The request for the model's next reply. Old turns leave the prompt first, if it would be too large.
    pub fn prompt(&self) -> Result<Prompt> {
        Ok(self.update(|draft| draft.serve(&Serving::default()))?.0.prompt)
    }

    /// Like `prompt`, with texts for this round only, such as retrieved documents.
    ///
    /// They stay through the round's tool loop, and are withdrawn when the user's next message comes.
    pub fn prompt_with(&self, documents: &[&str]) -> Result<Prompt> {
        Ok(self.update(|draft| draft.serve(&Serving { documents: Some(documents), ..Serving::default() }))?.0.prompt)
    }

    /// Like `prompt`, but it ends inside the last message, which must be the assistant's, for the model to go on with.
    pub fn continue_final(&self) -> Result<Prompt> {
        Ok(self.update(|draft| draft.serve(&Serving { continues: true, ..Serving::default() }))?.0.prompt)
    }

    /// Adds the ids that an engine sampled for the last prompt, and returns the message that they spell.
    ///
    /// Until the next compaction, later prompts begin with that prompt's ids and then exactly these.
    ///
    /// ```
    /// # use ctxmode_core::{Completion, ContextManager, Message, Model, Settings};
    /// let session = ContextManager::new(Model::from_folder("tests/tiny-model")?, Settings::default())?.session();
    /// session.add(&[Message::user("Hi")])?;
    /// let prompt = session.prompt()?;
    /// let ids = [prompt.token_ids()?[1], prompt.stop_token_ids()?[0]];
    ///
    /// let reply = session.add_sampled(&Completion { ids: &ids, ..Completion::default() })?;
    /// assert_eq!(reply.message.text(), "u");
    /// assert_eq!(session.samples()?[0].token_ids, [prompt.token_ids()?, &ids].concat());
    /// # Ok::<(), ctxmode_core::Error>(())
    /// ```
    pub fn add_sampled(&self, completion: &Completion) -> Result<Reply> {
        Ok(self.update(|draft| draft.add_sampled(completion))?.0)
    }

    /// Sequences to train on, with each sampled id in one of them. A new one starts wherever the prefix broke.
    pub fn samples(&self) -> Result<Vec<Sample>> {
        let records = self.records(0)?;
        let refusal =
            |_: &[u8]| Err(Error::Settings("a reply of this session was sampled under other settings".into()));
        samples(&self.cached.engine, &records.iter().map(Vec::as_slice).collect::<Vec<_>>(), refusal)
    }

    /// The whole history, as it was added.
    pub fn messages(&self) -> Result<Vec<Message>> {
        let context = self.current()?;
        context.messages(0..context.length())
    }

    /// The value that each slot holds, by its full key. A key that was given without a dot is under `entity.`.
    pub fn slots(&self) -> Result<BTreeMap<String, String>> {
        let context = self.current()?;
        let active = context.slots().filter(|entry| entry.status == Status::Active);
        Ok(active.map(|entry| (entry.key.clone(), entry.value.clone())).collect())
    }

    /// Writes a fact that stays in the prompt however long the conversation gets.
    pub fn set_slot(&self, key: &str, value: &str) -> Result<()> {
        self.update(|draft| draft.set_slot(key, value, Status::Active, "app")).map(drop)
    }

    /// The session's log from record `start` on. It only grows, so a store of your own need only keep what is new.
    pub fn records(&self, start: usize) -> Result<Vec<Vec<u8>>> {
        let LogPlace { store, key, ttl } = &self.place;
        let tail = store.at(Instant::now()).since(key, &self.cached.head().log_id, start, *ttl)?;
        Ok(tail.records.into_iter().skip(start - tail.start).collect())
    }

    /// A session with a store of its own.
    pub(crate) fn alone(engine: &Arc<Engine>) -> Self {
        let place = LogPlace { store: MemoryStore::new(usize::MAX).into(), key: Arc::default(), ttl: None };
        Self::in_store(CachedState::new(engine.clone(), 0).into(), place, None)
    }

    /// Gives a new session these records as its log.
    pub(crate) fn load(&self, records: &[impl AsRef<[u8]>]) -> Result<()> {
        let (LogPlace { store, key, ttl }, log_id) = (&self.place, Stamp::now().nonce.to_le_bytes());
        let records: Vec<&[u8]> = records.iter().map(AsRef::as_ref).collect();
        store.at(Instant::now()).append(key, &log_id, 0, &records, *ttl, None)?;
        self.current().map(drop)
    }

    #[doc(hidden)]
    pub fn in_store(cached: Arc<CachedState>, place: LogPlace, instructions: Option<Arc<Instructions>>) -> Self {
        Self { cached, place, instructions }
    }

    /// Like `follow`, and lets a [`crate::fitter::Fitter`] find this session for the conversation's next request.
    #[doc(hidden)]
    pub fn fit(&self, history: &History) -> Result<(Response, Head)> {
        let fitted = self.follow(history)?;
        self.place.store.at(Instant::now()).note_cached(&self.place.key, &self.cached);
        Ok(fitted)
    }

    /// The prompt for a history that begins with this session's messages. Another is [`Error::Diverged`].
    pub(crate) fn follow(&self, history: &History) -> Result<(Response, Head)> {
        self.update(|draft| draft.follow(history, false).and_then(|_| draft.serve(&Serving::default())))
    }

    /// Commits a change, which may be drafted more than once. Returns its result and the head that it was drafted on,
    /// with the id that the log now has.
    #[doc(hidden)]
    pub fn update<T>(&self, mut change: impl FnMut(&mut Draft) -> Result<T>) -> Result<(T, Head)> {
        let LogPlace { store, key, ttl } = &self.place;
        loop {
            let (mut head, stamp) = (self.cached.head(), Stamp::now());
            let position = head.context.position();
            let opened_with = || if position == 0 { self.cached.instructions.lock().clone() } else { None };
            let mut draft = head.context.draft(stamp);
            let instructed = self.instructions.clone().or_else(opened_with).map(|own| draft.set_instructions(&own));
            let (result, commit) = match instructed.transpose().and_then(|_| change(&mut draft)) {
                Ok(result) => (result, draft.commit()?),
                // The change may be valid after all, on records that this object has not seen.
                Err(error) if self.catch_up(&head, error == Error::NeedsHistory)? => continue,
                Err(error) => return Err(error),
            };
            let records = commit.as_ref().map(|commit| commit.records()).unwrap_or_default();
            let log_id = if position == 0 { stamp.nonce.to_le_bytes().into() } else { head.log_id.clone() };
            if !store.at(Instant::now()).append(key, &log_id, position, &records, *ttl, None)? {
                if position > 0 {
                    self.cached.engine.totals.count_conflict();
                }
                self.catch_up(&head, false)?;
                continue;
            }
            if let Some(commit) = commit {
                commit.context.count_commit();
                self.cached.set_head(Head { log_id: log_id.clone(), context: commit.context.into() });
                head.log_id = log_id;
            }
            return Ok((result, head));
        }
    }

    /// The context at the end of the log.
    fn current(&self) -> Result<Arc<Context>> {
        self.catch_up(&self.cached.head(), false)?;
        Ok(self.cached.head().context)
    }

    /// Reads what the log has beyond `head`, or with `from_start` all of it. Says whether the cached state has changed.
    fn catch_up(&self, head: &Head, from_start: bool) -> Result<bool> {
        let (LogPlace { store, key, ttl }, position) = (&self.place, head.context.position());
        let tail = store.at(Instant::now()).since(key, &head.log_id, if from_start { 0 } else { position }, *ttl)?;
        let Some(log_id) = tail.log_id else {
            if position > 0 {
                self.cached.clear();
            }
            return Ok(position > 0);
        };
        if tail.records.is_empty() {
            return Ok(false);
        }
        let records: Vec<&[u8]> = tail.records.iter().map(Vec::as_slice).collect();
        let read = match tail.start {
            0 => Context::new(self.cached.engine.clone(), 0).read(&records),
            _ => head.context.read(&records),
        };
        match read {
            Err(Error::NeedsHistory) if tail.start > 0 => return self.catch_up(head, true),
            read => self.cached.set_head(Head { log_id, context: read?.into() }),
        }
        Ok(true)
    }
}
