//! How messages enter: filtered, paired with their calls, shortened if bulky, and read for slots.

use std::borrow::Cow;
use std::sync::Arc;

use super::sampled::echoes;
use super::{Context, Draft};
use crate::blocks::{defines_tools, is_plain, is_progress};
use crate::canonical::same_message;
use crate::compaction::{message_cost, pinned_error};
use crate::error::{Error, Result};
use crate::filters::{filtered, keep_fields, page, shorten};
use crate::log::without_adapter_numbers;
use crate::marks::{Mark, marks_of, may_have_marks};
use crate::message::{Message, Role, call_id, call_name};
use crate::prompt::{has_inner_text, markers, shorten_blocks};
use crate::state::Event;
use crate::state::Instructions;

impl Context {
    /// A tool result from character `offset` on, as far as can enter as a new result without being shortened.
    pub fn result_page(&self, handle: &str, offset: usize) -> Result<Option<String>> {
        let (engine, limits) = (&self.engine, self.engine.preamble(&self.state)?.limits);
        let limit = if limits.result > 0 { limits.result } else { limits.room / 4 };
        let fits = |text: &str| !engine.exceeds(&engine.redactor.apply(text), limit);
        Ok(self.result(handle)?.map(|text| page(&text, offset, limit, &fits)))
    }
}

impl Draft {
    /// Returns the index of the first new message, as `sync` does.
    pub fn add(&mut self, messages: &[Message]) -> Result<usize> {
        self.add_from(0, messages, false)
    }

    /// Adds messages that every prompt has word for word, until they are unpinned.
    pub fn add_pinned(&mut self, messages: &[Message]) -> Result<usize> {
        let start = self.add_from(0, messages, true)?;
        (start..self.context.state.len()).try_for_each(|index| self.emit(Event::Pin(index)))?;
        // Refused now, while the session can still do without them.
        let (engine, state, preamble) = (&self.context.engine, &self.context.state, self.preamble()?);
        if (start..).zip(state.history.since(start)?).any(|(index, entry)| !state.shows(index, entry)) {
            let cause = "a result cannot be pinned once its call has left the prompt; pin its text as a user message";
            return Err(Error::Message(cause.into()));
        }
        let cost = |&index: &usize| Ok(message_cost(engine, state, state.entry(index)?, engine.settings.budget));
        let needed = preamble.tokens
            + state.pins.iter().filter(|&&index| index >= state.lead.len()).map(cost).sum::<Result<usize>>()?;
        if needed > engine.settings.budget {
            return Err(pinned_error(&state.pins, "the system prompt with the tools", needed, engine.settings.budget));
        }
        Ok(start)
    }

    /// Lets a pinned message leave at a later compaction. Says whether it was pinned.
    pub fn unpin(&mut self, index: usize) -> Result<bool> {
        let is_pinned = self.context.state.pins.contains(&index);
        if is_pinned {
            self.emit(Event::Unpin(index))?;
        }
        Ok(is_pinned)
    }

    /// Makes the history equal `messages`: rewinds to where they differ, and adds the rest.
    pub fn sync(&mut self, messages: &[Message]) -> Result<usize> {
        self.sync_after(0, messages, false)
    }

    /// Like `sync` of the session's first `known` messages and then `rest`.
    ///
    /// With `catches_up`, the new messages are taken in as if the session had made a prompt for each of their replies.
    pub fn sync_after(&mut self, known: usize, rest: &[Message], catches_up: bool) -> Result<usize> {
        let engine = self.context.engine.clone();
        let agrees = |own: &Message, given: &Message| {
            same_message(own, given)
                || same_message(
                    &without_adapter_numbers(own),
                    &without_adapter_numbers(&filtered(&engine, given.clone())),
                )
        };
        let lead = self.context.state.lead.clone();
        if let Some(own) = lead.get(known..).filter(|_| !catches_up)
            && own
                .iter()
                .map(|entry| entry.message.role)
                .eq(rest.iter().map(|given| given.role).take_while(|role| role.is_system()))
            && !own.iter().zip(rest).all(|(entry, given)| agrees(&entry.message, given))
        {
            let given = rest[..own.len()].iter().map(|message| filtered(&engine, message.clone()));
            self.replace_lead(lead[..known].iter().map(|entry| entry.message.clone()).chain(given).collect())?;
        }
        let pairs = self.context.state.whole_history()?.skip(known).zip(rest);
        let same = pairs
            .take_while(|(entry, given)| {
                agrees(&entry.message, given) || entry.sampled.is_some() && echoes(&entry.message, given)
            })
            .count();
        // The known messages are exactly as they were stored, so they have the marks that they came with.
        let own = &self.context.state.marks;
        let (mut marks, unread) = match own.have_moved {
            true => (Vec::new(), 0),
            false => (own.list[..own.list.partition_point(|mark| mark.index < known)].to_vec(), known),
        };
        let given = (unread..).zip(self.messages()?.take(known).skip(unread).chain(rest));
        let marked = given.filter(|(_, message)| may_have_marks(message));
        marks.extend(marked.flat_map(|(index, message)| marks_of(index, message)));
        let shared = known + same;
        if shared < self.length() {
            self.emit(Event::Rewind(shared))?;
        }
        if catches_up {
            let news: Vec<_> = rest[same..].iter().map(|message| filtered(&engine, message.clone())).collect();
            self.add_with_requests(shared, &news)?;
            self.preamble()?;
        } else {
            self.add_from(shared, &rest[same..], false)?;
        }
        self.move_marks(&marks)?;
        Ok(shared)
    }

    /// Replaces the opening system messages, so that a new date in them takes no turn back. It does nothing if the turns
    /// are better taken in again: if they were chosen and shortened for another room, or would lose signed reasoning.
    fn replace_lead(&mut self, messages: Vec<Message>) -> Result<()> {
        let (engine, state, event) = (&self.context.engine, &self.context.state, Event::Lead(messages));
        let room = engine.preamble(&self.state_after(std::slice::from_ref(&event))?)?.limits.room;
        let is_alike = self.preamble().is_ok_and(|before| before.limits.room.abs_diff(room) <= room / 16);
        let voids = engine.strips_reasoning() && state.present()?.any(|(_, entry)| entry.message.has_reasoning());
        if is_alike && !voids { self.emit(event) } else { Ok(()) }
    }

    /// The messages as the session has stored them.
    pub fn messages(&self) -> Result<impl Iterator<Item = &Message>> {
        Ok(self.context.state.whole_history()?.map(|entry| &entry.message))
    }

    pub(super) fn move_marks(&mut self, marks: &[Mark]) -> Result<()> {
        if *self.context.state.marks.list == *marks { Ok(()) } else { self.emit(Event::Marks(marks.to_vec())) }
    }

    /// Gives the session its own system prompt or tools. What `given` leaves out stays as it is.
    pub fn set_instructions(&mut self, given: &Arc<Instructions>) -> Result<()> {
        let own = &self.context.state.instructions;
        if Arc::ptr_eq(own, given) {
            return Ok(());
        }
        let system = given.system.as_ref().or(own.system.as_ref());
        let tools = given.tools.as_ref().or(own.tools.as_ref());
        let settings = &self.context.engine.settings;
        let system = system.filter(|&system| Some(system) != settings.system.as_ref());
        let tools = tools.filter(|&tools| *tools != settings.tools);
        if system != own.system.as_ref() || tools != own.tools.as_ref() {
            let next = Instructions { system: system.cloned(), tools: tools.cloned() };
            self.emit(Event::Instructions(if next == **given { given.clone() } else { next.into() }))?;
            self.context.engine.preamble(&self.context.state)?;
        }
        Ok(())
    }

    /// `first` is the place of the first message among those that the caller gave, for an error.
    fn add_from(&mut self, first: usize, messages: &[Message], is_pinned: bool) -> Result<usize> {
        let start = self.context.state.len();
        let (lead, is_many) = (self.context.state.lead.len(), first + messages.len() > 1);
        for (place, message) in (first..).zip(messages) {
            self.add_filtered(filtered(&self.context.engine, message.clone()), is_pinned)
                .map_err(|error| if is_many { error.in_message(place) } else { error })?;
        }
        // A system prompt that can never fit is refused now, while the session can still do without it.
        if self.context.state.lead.len() > lead {
            self.context.engine.preamble(&self.context.state)?;
        }
        Ok(start)
    }

    pub(super) fn add_filtered(&mut self, message: Message, is_pinned: bool) -> Result<()> {
        let (role, is_result) = (message.role, self.context.state.is_result(&message));
        self.check_answers_a_call(&message)?;
        match if is_result && !is_pinned && !defines_tools(&message) { self.shortened(&message)? } else { None } {
            Some(short) => self.emit(Event::AddShortened(message, short))?,
            None => self.emit(Event::Add(message))?,
        }
        if role == Role::User { self.read_turn(is_result) } else { Ok(()) }
    }

    /// A call may have further results, as a job does that first says that it is running. The same one twice is a fault.
    fn check_answers_a_call(&self, message: &Message) -> Result<()> {
        let state = &self.context.state;
        let Some(id) = message.answers().filter(|_| message.role == Role::Tool) else { return Ok(()) };
        let Err(refusal) = state.open_call(id) else { return Ok(()) };
        for index in (0..state.len()).rev() {
            let earlier = &state.entry(index)?.message;
            if earlier.answers() == Some(id) || earlier.calls().iter().any(|call| call_id(call) == id) {
                return if same_message(earlier, message) && !is_progress(message) { Err(refusal) } else { Ok(()) };
            }
        }
        Err(refusal)
    }

    /// The text that prompts show for a result, if that is less than all of it.
    fn shortened(&self, message: &Message) -> Result<Option<Arc<str>>> {
        let (engine, state, whole) = (&self.context.engine, &self.context.state, message.text());
        let preamble = self.preamble()?;
        let (limit, handle) = (preamble.limits.result, preamble.has_handles.then_some(state.len()));
        if message.role == Role::Tool && !is_plain(message) && has_inner_text(message) {
            return Ok((limit > 0).then(|| shorten_blocks(engine, message, limit, handle)).flatten().map(Into::into));
        }
        let mut text = Cow::Borrowed(&*whole);
        let id = message.answers().filter(|_| message.role == Role::Tool && !engine.settings.tool_fields.is_empty());
        if let Some(call) = id.and_then(|id| state.open_call(id).ok()) {
            let name =
                state.entry(call.message as usize)?.message.calls().get(usize::from(call.place)).and_then(call_name);
            let fields = name.and_then(|name| engine.settings.tool_fields.get(name));
            text = fields.and_then(|fields| keep_fields(&whole, fields)).map_or(text, Cow::Owned);
        }
        if limit > 0 && engine.exceeds(&text, limit) {
            text = shorten(&text, limit, &|text| engine.count(text)).into();
        }
        Ok((text.len() < whole.len()).then(|| markers::shortened(&text, handle).into()))
    }
}
