//! One message of the history as its epoch shows it: shortened, masked, cut, defused and with its note.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::json;

use super::markers;
use crate::engine::Engine;
use crate::message::{Content, Json, Message, REASONING_FIELDS, Role, call_arguments, is_text, text_part};
use crate::state::{Entry, State};

/// A shorter result would save next to nothing by being masked.
const MASK_BYTES: usize = 120;
const REASONING_PARTS: [&str; 3] = ["thinking", "redacted_thinking", "reasoning"];

/// Whether a result that is old enough to be masked is.
pub fn is_masked(entry: &Entry) -> bool {
    entry.call.is_some() && (entry.message.text().len() > MASK_BYTES || !entry.message.parts().iter().all(is_text))
}

/// The bytes of the longest text in a message that a cut could shorten.
pub fn longest_text(entry: &Entry) -> usize {
    let message = &entry.message;
    let arguments = message.calls().iter().map(|call| call_arguments(call).len());
    let reasoning = REASONING_FIELDS.iter().filter_map(|name| message.field(name)?.as_str()).map(str::len);
    arguments.chain(reasoning).fold(entry.text().len(), usize::max)
}

pub fn shown(engine: &Engine, state: &State, index: usize, entry: &Entry) -> Message {
    let (window, mut message) = (&state.window, entry.message.clone());
    if index < window.masked && is_masked(entry) {
        message.content = Content::Text(markers::masked(index).into());
    } else if let Some(short) = &entry.short {
        replace_text(&mut message, short.clone());
    }
    if index < window.kept {
        if message.role == Role::Assistant && engine.strips_reasoning() {
            strip_reasoning(&mut message);
        }
        if let Some(cap) = window.cap {
            cut(&mut message, cap);
        }
    }
    if engine.settings.defuse && matches!(message.role, Role::User | Role::Tool) {
        engine.model.defuser.message(&mut message);
    }
    if let Ok(place) = state.notes.binary_search_by_key(&index, |note| note.index) {
        message.surround("", &state.notes[place].text);
    }
    message
}

/// Puts one text in place of all the message's text, and keeps its other parts.
fn replace_text(message: &mut Message, text: Arc<str>) {
    let others: Vec<_> = message.parts().iter().filter(|part| !part["text"].is_string()).cloned().collect();
    message.content = if others.is_empty() {
        Content::Text(text)
    } else {
        Content::Parts(Arc::new([text_part(&text)].into_iter().chain(others).collect()))
    };
}

pub fn strip_reasoning(message: &mut Message) {
    for name in REASONING_FIELDS.into_iter().chain(["thinking_blocks", "reasoning_details"]) {
        if message.field(name).is_some() {
            message.rest_mut().shift_remove(name);
        }
    }
    let is_reasoning = |part: &Json| REASONING_PARTS.iter().any(|kind| part["type"] == *kind);
    if message.parts().iter().any(is_reasoning) {
        let parts: Vec<_> = message.parts().iter().filter(|part| !is_reasoning(part)).cloned().collect();
        message.content = if parts.is_empty() { Content::Text("".into()) } else { Content::Parts(parts.into()) };
    }
}

fn cut(message: &mut Message, cap: usize) {
    if let Some(text) = markers::cut(&message.text(), cap) {
        replace_text(message, text.into());
    }
    for name in REASONING_FIELDS {
        if let Some(text) = message.field(name).and_then(Json::as_str).and_then(|text| markers::cut(text, cap)) {
            message.rest_mut().insert(name.into(), text.into());
        }
    }
    for place in 0..message.calls().len() {
        if let Some(text) = markers::cut(&call_arguments(&message.calls()[place]), cap) {
            set_arguments(&mut message.calls_mut()[place], text.into());
        }
    }
}

/// Gives a call arguments that are valid JSON whatever `text` is.
pub fn set_arguments(call: &mut Json, text: Cow<str>) {
    match call.get_mut("function").and_then(Json::as_object_mut) {
        Some(function) => drop(function.insert("arguments".into(), json!({"arguments": text}).to_string().into())),
        None => call["custom"]["input"] = text.into(),
    }
}
