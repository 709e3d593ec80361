//! Brings a session to a history that came with no session id, or says where the two part.
//!
//! Other conversations may have been led to the same session. So unlike `sync`, this never takes back a message that has
//! been answered: a history that parts from the session's gets a session of its own.

use super::{Context, Draft, Prompt};
use crate::canonical::{of_tools, same_message};
use crate::error::{Error, Result};
use crate::history::{History, Prefix};
use crate::log;
use crate::message::Role;
use crate::state::{Event, Followed, Instructions};

/// More messages than this would be worth keeping for a history that parts from them at its end.
const MANY_MESSAGES: usize = 16;

/// Where a history parts from a session's.
pub struct Parting {
    shared: usize,
    /// The name of the session that goes on from there.
    pub branch: String,
    /// Whether the history has a reply in place of messages that the session has no reply to. Some clients rewrite their
    /// last message once it has been answered, to take retrieved documents out of it again.
    pub replaces_unanswered: bool,
}

impl Context {
    /// Returns nothing if `history` begins with the session's messages.
    pub fn parting(&self, history: &History) -> Result<Option<Parting>> {
        if self.leads_to(history)? {
            return Ok(None);
        }
        let mut prefix = if self.begins_with(history.known())? { history.known().clone() } else { Prefix::default() };
        let mut shared = prefix.length;
        for entry in self.state.history.since(shared)? {
            prefix.push(&entry.message);
            if history.digest(prefix.length)? != Some(prefix.digest) {
                break;
            }
            shared += 1;
        }
        let mut rest = self.state.history.since(shared)?.iter().map(|entry| entry.message.role == Role::Assistant);
        let is_answered = rest.by_ref().any(|is_reply| is_reply) && rest.any(|is_reply| !is_reply);
        let replaces_unanswered = !is_answered && shared < history.answered();
        Ok(Some(Parting { shared, branch: history.branch(shared)?, replaces_unanswered }))
    }

    /// The last context of a log whose messages `history` begins with. This one is a place from which to look.
    ///
    /// `newest` is the log's present context, whose index spares the result building its own.
    pub fn last_before(&self, history: &History, records: &[&[u8]], newest: &Self) -> Result<Self> {
        let mut last = if self.leads_to(history)? { self.clone() } else { Self::new(self.engine.clone(), 0) };
        let mut context = last.clone();
        for &record in records.get(last.position..).unwrap_or_default() {
            context = context.read(&[record])?;
            if context.length() > history.length() {
                break;
            }
            // A settings record is written together with the events after it, and means nothing alone.
            if context.leads_to(history)? && !log::is_settings(record) {
                last = context.clone();
            }
        }
        Ok(Self { index: newest.copy_of_index(), ..last })
    }

    /// The last prompt, if that was for this very history and under the present settings.
    pub fn prompt_for(&self, history: &History) -> Result<Option<Prompt>> {
        let is_for_it = self.previous.as_ref().is_some_and(|served| {
            served.state.followed == Some(history.followed()) && *served.state.marks.list == *history.marks()
        });
        if is_for_it && self.engine.record.means_the_same_as(self.settings) { self.prompt() } else { Ok(None) }
    }

    /// Whether the session's messages begin with these. They do if the later ones lead from there to the session's digest.
    fn begins_with(&self, prefix: &Prefix) -> Result<bool> {
        let Some(followed) = self.state.followed.filter(|_| (1..=self.length()).contains(&prefix.length)) else {
            return Ok(false);
        };
        let mut all = prefix.clone();
        self.state.history.since(prefix.length)?.iter().for_each(|entry| all.push(&entry.message));
        Ok(all.digest == followed.messages)
    }

    fn leads_to(&self, history: &History) -> Result<bool> {
        match self.state.followed {
            Some(followed) => Ok(history.digest(self.length())? == Some(followed.messages)),
            None => Ok(self.length() == 0),
        }
    }
}

impl Draft {
    /// Adds what `history` has beyond the session's messages, and returns the index of the first new one.
    ///
    /// If it parts from them that is [`Error::Diverged`], unless `may_rewind` and it replaces only unanswered ones.
    pub fn follow(&mut self, history: &History, may_rewind: bool) -> Result<usize> {
        if !self.context.leads_to(history)? {
            let parting = if may_rewind { self.context.parting(history)? } else { None };
            let shared = parting.filter(|parting| parting.replaces_unanswered).ok_or(Error::Diverged)?.shared;
            self.emit(Event::Rewind(shared))?;
        }
        let (followed, start) = (history.followed(), self.context.length());
        let has_other_instructions =
            self.context.state.followed.is_none_or(|own| own.instructions != followed.instructions);
        if has_other_instructions {
            self.take_instructions(history)?;
        }
        let mut news = history.since(start)?;
        // Several questions about one history then share the work of taking it in.
        if let Some(answered) = news.iter().rposition(|message| message.role == Role::Assistant).map(|reply| reply + 1)
            && (MANY_MESSAGES..news.len()).contains(&answered)
            && let Some(messages) = history.digest(start + answered)?
        {
            self.add_with_requests(start, &news[..answered])?;
            self.emit(Event::Followed(Followed { messages, ..followed }))?;
            self.end_record()?;
            news = &news[answered..];
        }
        self.add_with_requests(self.length(), news)?;
        if has_other_instructions {
            // What can never fit is refused now, while the session can still do without it.
            self.preamble()?;
        }
        self.move_marks(history.marks())?;
        if self.context.state.followed != Some(followed) {
            self.emit(Event::Followed(followed))?;
        }
        Ok(start)
    }

    /// Takes the history's system prompt, tools and opening system messages, wherever they say something else.
    fn take_instructions(&mut self, history: &History) -> Result<()> {
        let (engine, state) = (self.context.engine.clone(), self.context.state.clone());
        let Instructions { system, tools } = history.instructions()?;
        let own = state.instructions.tools.as_ref().unwrap_or(&engine.settings.tools);
        let tools = tools.unwrap_or_else(|| engine.settings.tools.clone());
        let tools = if of_tools(&tools) == of_tools(own) { own.clone() } else { tools };
        let next = Instructions {
            system: system.filter(|system| Some(system) != engine.settings.system.as_ref()),
            tools: Some(tools).filter(|tools| *tools != engine.settings.tools),
        };
        if next != *state.instructions {
            self.emit(Event::Instructions(next.into()))?;
        }
        if !state.lead.is_empty() {
            let lead = &history.since(0)?[..state.lead.len()];
            if !state.lead.iter().zip(lead).all(|(entry, given)| same_message(&entry.message, given)) {
                self.emit(Event::Lead(lead.to_vec()))?;
            }
        }
        Ok(())
    }
}
