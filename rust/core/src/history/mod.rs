//! A whole history that a client has sent with no session id, and the names under which its session is found.
//!
//! Every name is a digest of some first messages, so all workers give a history the same names. The Python package looks
//! them up in the store: see `_session/fitting.py`.

mod body;
mod pointer;
mod prefix;
mod scan;
mod seen;

use std::sync::{Arc, OnceLock};

use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::filters::filtered;
use crate::marks::Mark;
use crate::message::{Message, Role};
use crate::state::{Followed, Instructions};
use crate::work::Work;
pub use body::Body;
use body::digest_of_tools;
pub use pointer::POINTER;
pub use prefix::{Digest, Prefix};

/// Among this many of a body's last messages, each reply is remembered as a place from which to parse the next body.
/// The newest is not enough, because a client may move a cache mark that stands before it.
const REMEMBERED: usize = 64;
const REPLIES_REMEMBERED: usize = 4;

pub struct History {
    engine: Arc<Engine>,
    body: Option<Arc<Body>>,
    /// The system prompt and the tools that were given beside the history.
    given: Arc<Instructions>,
    /// The digest of those, of the body's tools, of the opening system messages and of the manager's settings.
    instructions: Digest,
    /// The messages that had to be read, and all of them if more were needed later.
    newest: Parsed,
    whole: OnceLock<Parsed>,
}

/// The messages of a history that follow those which are `known`, as a session stores them.
struct Parsed {
    known: Prefix,
    messages: Vec<Message>,
    /// The digests of the known messages, and of each longer prefix.
    digests: Vec<Digest>,
    all: Prefix,
}

impl Parsed {
    fn after(known: Prefix) -> Self {
        Self { messages: Vec::new(), digests: vec![known.digest], all: known.clone(), known }
    }

    fn push(&mut self, engine: &Engine, message: Message) {
        let message = filtered(engine, message);
        self.all.push(&message);
        self.digests.push(self.all.digest);
        self.messages.push(message);
    }

    /// Unless `is_whole`, what an earlier body had too is left out.
    fn of_body(engine: &Engine, body: &Body, is_whole: bool) -> Result<Self> {
        let (known, places) = body.unread((!is_whole).then_some(engine.record.hash))?;
        Work::count(|work| work.parsed_messages += places.len());
        let (mut parsed, mut replies, mut left) = (Self::after(known), Vec::new(), places.len());
        for place in places {
            let end = place.end;
            parsed.push(engine, body.message(place).map_err(|error| error.in_message(parsed.all.length))?);
            left -= 1;
            if parsed.all.ends_in_reply && left < REMEMBERED {
                replies.push((end, parsed.all.clone()));
            }
        }
        for (end, prefix) in replies.into_iter().rev().take(REPLIES_REMEMBERED) {
            body.remember(end, engine.record.hash, prefix);
        }
        Ok(parsed)
    }
}

impl History {
    pub fn of_messages(engine: Arc<Engine>, messages: Vec<Message>, given: Arc<Instructions>) -> Result<Self> {
        let mut parsed = Parsed::after(Prefix::default());
        messages.into_iter().for_each(|message| parsed.push(&engine, message));
        Self::new(engine, None, given, parsed)
    }

    pub fn of_body(engine: Arc<Engine>, body: Arc<Body>, given: Arc<Instructions>) -> Result<Self> {
        let parsed = Parsed::of_body(&engine, &body, false)?;
        Self::new(engine, Some(body), given, parsed)
    }

    fn new(engine: Arc<Engine>, body: Option<Arc<Body>>, given: Arc<Instructions>, newest: Parsed) -> Result<Self> {
        if newest.all.length == 0 {
            return Err(Error::Message("the history has no messages".into()));
        }
        let tools = match &body {
            Some(body) if given.tools.is_none() => body.tools_digest()?,
            _ => digest_of_tools(given.tools.as_deref()),
        };
        let instructions = newest.all.lead.1.then(&[&tools.bytes()[..], &engine.record.hash.to_be_bytes()].concat());
        let instructions = given.system.as_ref().map_or(instructions, |system| instructions.then(system.as_bytes()));
        Ok(Self { engine, body, given, instructions, newest, whole: OnceLock::new() })
    }

    pub fn length(&self) -> usize {
        self.newest.all.length
    }

    /// The name of the session in which conversations that open like this one begin. `clock` is the local time.
    pub fn root(&self, clock: i64) -> String {
        let Prefix { opening, digest, .. } = self.newest.all;
        let name = opening.unwrap_or(digest).then(&self.instructions.bytes());
        // A session's date is frozen, and a common opening may keep its session alive for weeks.
        let day = self.engine.model.reads_clock().then_some(clock.div_euclid(24 * 3600));
        day.map_or(name, |day| name.then(&day.to_be_bytes())).name()
    }

    /// The name of the messages up to a reply: the newest that something has followed, or the one `back` before that.
    pub fn reply(&self, back: usize) -> Result<Option<String>> {
        let replies = &self.newest.all.replies;
        if back < replies.len() || replies[1].is_none() {
            return Ok(replies.get(back).copied().flatten().map(Digest::name));
        }
        let Parsed { messages, digests, .. } = self.parsed_from(0)?;
        let ends_reply =
            |&end: &usize| messages[end - 1].role == Role::Assistant && messages[end].role != Role::Assistant;
        Ok((1..messages.len()).rev().filter(ends_reply).nth(back).map(|end| digests[end].name()))
    }

    /// Whether a session with `length` messages has more than about `bytes` of it to take in.
    pub fn has_more_than(&self, length: usize, bytes: usize) -> bool {
        let Some(skipped) = length.checked_sub(self.newest.known.length) else { return true };
        let news = self.newest.messages.get(skipped..).unwrap_or_default();
        news.iter().map(|message| message.text().len()).sum::<usize>() > bytes
    }

    /// The name of the session for a history that parts from another's after `shared` messages.
    pub(crate) fn branch(&self, shared: usize) -> Result<String> {
        let ended = || self.newest.all.digest.then(b"end").then(&self.instructions.bytes());
        Ok(self.digest(shared + 1)?.unwrap_or_else(ended).then(b"branch").name())
    }

    /// The digest of its first messages, if it has that many.
    pub(crate) fn digest(&self, length: usize) -> Result<Option<Digest>> {
        let parsed = self.parsed_from(length)?;
        Ok(parsed.digests.get(length - parsed.known.length).copied())
    }

    /// The first messages, which an earlier request had too and so did not have to be parsed.
    pub(crate) fn known(&self) -> &Prefix {
        &self.newest.known
    }

    pub(crate) fn since(&self, start: usize) -> Result<&[Message]> {
        let parsed = self.parsed_from(start)?;
        Ok(parsed.messages.get(start - parsed.known.length..).unwrap_or_default())
    }

    /// How many messages there are up to the newest reply that something has followed.
    pub(crate) fn answered(&self) -> usize {
        self.newest.all.answered
    }

    pub(crate) fn marks(&self) -> &[Mark] {
        &self.newest.all.marks
    }

    pub(crate) fn followed(&self) -> Followed {
        Followed { messages: self.newest.all.digest, instructions: self.instructions }
    }

    pub(crate) fn instructions(&self) -> Result<Instructions> {
        let mut instructions = Instructions::clone(&self.given);
        if let (Some(body), None) = (&self.body, &instructions.tools) {
            instructions.tools = body.tools()?;
        }
        Ok(instructions)
    }

    fn parsed_from(&self, start: usize) -> Result<&Parsed> {
        let Some(body) = self.body.as_ref().filter(|_| start < self.newest.known.length) else {
            return Ok(&self.newest);
        };
        if let Some(whole) = self.whole.get() {
            return Ok(whole);
        }
        let whole = Parsed::of_body(&self.engine, body, true)?;
        Ok(self.whole.get_or_init(|| whole))
    }
}
