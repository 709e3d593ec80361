//! Makes a sequence that the template or provider accepts, only ever by appending.
//!
//! It takes a step at a time: a message and the results of its calls. What it adds depends on the step and the message
//! before it alone, so a prompt built over many turns equals one built at once.

use std::borrow::Cow;

use xxhash_rust::xxh3::xxh3_64;

use super::blocks::{FILLER, UNANSWERED};
use super::shown::{is_text, set_arguments, strip_reasoning};
use crate::message::{Content, Message, Role, call_arguments, call_id, paragraphs, text_part};
use crate::template::{Quirks, parse_arguments};

pub struct Presenter<'a> {
    pub quirks: &'a Quirks,
    /// The role of the last message so far, unless that is of the lead.
    pub last: Option<Role>,
    /// Text that waits to open the first user message.
    pub opening: String,
    pub out: Vec<Message>,
}

impl<'a> Presenter<'a> {
    pub fn new(quirks: &'a Quirks, last: Option<Role>, opening: String) -> Self {
        Self { quirks, last, opening, out: Vec::new() }
    }

    pub fn lead(&mut self, lead: Vec<Message>) {
        let joined = || paragraphs(lead.iter().map(Message::text).collect::<Vec<_>>().iter().map(Cow::as_ref));
        if !self.quirks.system {
            self.opening = joined();
        } else if lead.len() > 1 && !self.quirks.second_system {
            self.emit(Message::plain(Role::System, &joined()));
        } else {
            lead.into_iter().for_each(|message| self.emit(message));
        }
        self.last = None;
    }

    /// `results` are in the order in which they came, each with the place of its call.
    pub fn step(&mut self, mut message: Message, mut results: Vec<(usize, Message)>) {
        if message.role.is_system() && !self.quirks.later_system {
            message.role = Role::User;
        }
        if message.role == Role::User && !self.opening.is_empty() {
            message.surround(&std::mem::take(&mut self.opening), "");
        }
        self.finish();
        self.make_way(message.role);
        if message.calls().is_empty() {
            // OpenAI refuses an empty list.
            if message.field("tool_calls").is_some() {
                message.rest_mut().shift_remove("tool_calls");
            }
            if !self.quirks.empty_content && message.parts().is_empty() && message.text().trim().is_empty() {
                message.content = Content::Text(FILLER.into());
            }
            let is_void = matches!(message.content, Content::Absent | Content::Null);
            if !self.quirks.loose_forms && is_void && message.rest().all(|(_, value)| value.is_null()) {
                message.content = Content::Text("".into());
            }
            return self.emit(message);
        }
        if !self.quirks.text_with_reasoning && !message.text().is_empty() {
            strip_reasoning(&mut message);
        }

        let mut answered = vec![false; message.calls().len()];
        results.retain(|&(place, _)| answered.get_mut(place).map(|answered| *answered = true).is_some());
        let open = message.calls().iter().enumerate().filter(|&(place, _)| !answered[place]);
        results.extend(open.map(|(place, call)| (place, Message::result(call_id(call), UNANSWERED))));
        self.fit_calls(&mut message, &mut results);
        if self.quirks.parallel_calls || results.len() == 1 {
            self.emit(message);
            return results.into_iter().for_each(|(_, result)| self.emit(result));
        }
        let calls = message.calls().to_vec();
        let mut first = Some(message);
        for (place, result) in results {
            let mut single = first.take().unwrap_or_else(|| Message::plain(Role::Assistant, ""));
            single.rest_mut().insert("tool_calls".into(), vec![calls[place].clone()].into());
            self.make_way(Role::Assistant);
            self.emit(single);
            self.emit(result);
        }
    }

    /// Gives the opening a message of its own if no user message took it.
    pub fn finish(&mut self) {
        if !self.opening.is_empty() {
            let opening = std::mem::take(&mut self.opening);
            self.emit(Message::plain(Role::User, &opening));
        }
    }

    fn make_way(&mut self, role: Role) {
        let (allowed, filler) = match (self.last, role) {
            (None, Role::Assistant) => (self.quirks.assistant_first, Role::User),
            (Some(Role::Assistant), Role::Assistant) => (self.quirks.assistant_twice, Role::User),
            (Some(Role::User), Role::User) => (self.quirks.user_twice, Role::Assistant),
            (Some(Role::Tool), Role::User) => (self.quirks.user_after_result, Role::Assistant),
            (Some(Role::Tool), Role::Assistant) => (self.quirks.assistant_after_result, Role::User),
            _ => return,
        };
        if !allowed {
            self.emit(Message::plain(filler, FILLER));
        }
    }

    fn fit_calls(&self, message: &mut Message, results: &mut [(usize, Message)]) {
        for (place, result) in results {
            let call = &message.calls()[*place];
            let (id, arguments) = (call_id(call), call_arguments(call));
            let is_plain = id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
            let id = (!self.quirks.any_call_id && !is_plain).then(|| format!("{:09x}", xxh3_64(id.as_bytes()) >> 28));
            let is_refused = !self.quirks.any_arguments && parse_arguments(&arguments).is_none();
            if is_refused {
                let arguments = arguments.into_owned();
                set_arguments(&mut message.calls_mut()[*place], arguments.into());
            } else if !self.quirks.loose_forms && call["function"]["arguments"].is_object() {
                message.calls_mut()[*place]["function"]["arguments"] = arguments.into_owned().into();
            }
            if let Some(id) = id {
                message.calls_mut()[*place]["id"] = id.as_str().into();
                result.rest_mut().insert("tool_call_id".into(), id.into());
            }
        }
    }

    fn emit(&mut self, mut message: Message) {
        if message.role == Role::Developer && !self.quirks.developer {
            message.role = Role::System;
        }
        let role = message.role as usize;
        match &message.content {
            Content::Text(text) if !self.quirks.text[role] && !text.is_empty() => {
                message.content = Content::Parts(vec![text_part(text)].into());
            }
            Content::Parts(parts) if !self.quirks.parts[role] && parts.iter().all(is_text) => {
                message.content = Content::Text(message.text().as_ref().into());
            }
            _ => {}
        }
        self.last = Some(message.role);
        self.out.push(message);
    }
}
