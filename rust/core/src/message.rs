//! An OpenAI chat message, checked once as it enters and cheap to clone afterwards.
//!
//! Whatever the core does not know, a field or a content part, is kept as it came.

use std::borrow::Cow;
use std::sync::Arc;

use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::json;

use crate::error::{Error, Result};

pub type Json = serde_json::Value;
pub type Fields = serde_json::Map<String, Json>;

/// The most bytes of strings in one message, media included.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// The most values in one message.
pub const MAX_MESSAGE_VALUES: usize = 1 << 20;
/// The deepest nesting of lists and objects in a message or a tool schema.
pub const MAX_DEPTH: usize = 64;
pub const MAX_CALLS: usize = 1024;

/// The field in which the converters of other formats carry what chat has no place for, such as an item's id.
pub const CARRIED: &str = "ctxmode";
/// The fields in which providers return a model's reasoning, in the order that `transformers` prefers them.
pub const REASONING_FIELDS: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];
/// The fields in which gateways return reasoning together with its signature.
pub const SIGNED_FIELDS: [&str; 2] = ["thinking_blocks", "reasoning_details"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    System,
    Developer,
    User,
    Assistant,
    Tool,
}

impl Role {
    pub const ALL: [Self; 5] = [Self::System, Self::Developer, Self::User, Self::Assistant, Self::Tool];

    pub fn name(self) -> &'static str {
        ["system", "developer", "user", "assistant", "tool"][self as usize]
    }

    pub fn parse(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|role| role.name() == name).ok_or_else(|| {
            let name: String = name.chars().take(20).collect();
            Error::Message(format!("the role {name:?} is not system, developer, user, assistant or tool"))
        })
    }

    pub fn is_system(self) -> bool {
        matches!(self, Self::System | Self::Developer)
    }
}

/// A message's `content`. A missing field and a null one are kept apart, so that a message is sent on as it came.
#[derive(Debug, Clone, PartialEq)]
pub enum Content {
    Absent,
    Null,
    Text(Arc<str>),
    Parts(Arc<Vec<Json>>),
}

impl TryFrom<Json> for Content {
    type Error = Error;

    fn try_from(value: Json) -> Result<Self> {
        match value {
            Json::Null => Ok(Self::Null),
            Json::String(text) => Ok(Self::Text(text.into())),
            Json::Array(parts) => Ok(Self::Parts(parts.into())),
            _ => refuse("\"content\" must be a string, a list of parts or null"),
        }
    }
}

/// An OpenAI chat message. It converts from and to JSON with serde, and a clone is cheap.
///
/// ```
/// use ctxmode_core::{Message, Role};
///
/// let reply: Message = serde_json::from_str(
///     r#"{"role": "assistant", "tool_calls": [{"id": "c1", "function": {"name": "find", "arguments": "{}"}}]}"#,
/// )?;
/// assert_eq!((reply.role, reply.calls().len()), (Role::Assistant, 1));
/// assert!(serde_json::from_str::<Message>(r#"{"role": "tool", "content": "to which call?"}"#).is_err());
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct Message {
    pub role: Role,
    pub content: Content,
    rest: Option<Arc<Fields>>,
}

fn refuse<T>(cause: impl Into<String>) -> Result<T> {
    Err(Error::Message(cause.into()))
}

impl Message {
    /// Checks a message. `rest` is every field but the role and the content.
    pub fn new(role: Role, content: Content, rest: Fields) -> Result<Self> {
        let message = Self { role, content, rest: (!rest.is_empty()).then(|| Arc::new(rest)) };
        if matches!(message.content, Content::Absent | Content::Null) && !matches!(role, Role::Assistant | Role::Tool) {
            return refuse(format!("a {} message needs \"content\"", role.name()));
        }
        for (index, part) in message.parts().iter().enumerate() {
            match part["type"].as_str() {
                None => return refuse(format!("content part {index} must be an object with a \"type\"")),
                Some("text") if !part["text"].is_string() => {
                    return refuse(format!("content part {index} has the type \"text\" but no string in \"text\""));
                }
                // As a part of a user's message, the result could be evicted apart from its call.
                Some("tool_result") if role == Role::User => {
                    return refuse(format!(
                        "content part {index} is one of Anthropic's tool results; convert with formats.anthropic.to_chat"
                    ));
                }
                Some(_) => {}
            }
        }
        if message.field("name").is_some_and(|name| !name.is_string()) {
            return refuse("\"name\" must be a string");
        }
        if role == Role::Tool && message.answers().is_none() {
            return refuse("a tool message needs a string in \"tool_call_id\"");
        }
        message.check_calls()?;
        Ok(message)
    }

    fn check_calls(&self) -> Result<()> {
        if self.field("tool_calls").is_some_and(|calls| !calls.is_array()) {
            return refuse("\"tool_calls\" must be a list");
        }
        let calls = self.calls();
        if self.role != Role::Assistant && !calls.is_empty() {
            return refuse(format!("a {} message cannot have \"tool_calls\"", self.role.name()));
        }
        if calls.len() > MAX_CALLS {
            return refuse(format!("the message has {} tool calls, and the limit is {MAX_CALLS}", calls.len()));
        }
        for (index, call) in calls.iter().enumerate() {
            if !call["id"].is_string() {
                return refuse(format!("tool call {index} needs a string in \"id\""));
            }
            if call_name(call).is_none() {
                return refuse(format!("tool call {index} needs a \"function\" with a string in \"name\""));
            }
            if !matches!(call["function"]["arguments"], Json::String(_) | Json::Object(_) | Json::Null) {
                return refuse(format!("the \"arguments\" of tool call {index} must be a string or an object"));
            }
        }
        Ok(())
    }

    pub fn system(text: &str) -> Self {
        Self::plain(Role::System, text)
    }

    pub fn user(text: &str) -> Self {
        Self::plain(Role::User, text)
    }

    pub fn assistant(text: &str) -> Self {
        Self::plain(Role::Assistant, text)
    }

    #[doc(hidden)]
    pub fn plain(role: Role, text: &str) -> Self {
        Self { role, content: Content::Text(text.into()), rest: None }
    }

    /// A tool's answer to the call with this id.
    pub fn result(call_id: &str, text: &str) -> Self {
        let mut message = Self::plain(Role::Tool, text);
        message.rest_mut().insert("tool_call_id".into(), call_id.into());
        message
    }

    /// Every field but the role and the content.
    pub fn rest(&self) -> impl Iterator<Item = (&String, &Json)> {
        self.rest.iter().flat_map(|rest| rest.iter())
    }

    pub(crate) fn rest_mut(&mut self) -> &mut Fields {
        Arc::make_mut(self.rest.get_or_insert_default())
    }

    /// A field other than the role and the content, unless it is null.
    pub fn field(&self, name: &str) -> Option<&Json> {
        self.rest.as_ref()?.get(name).filter(|value| !value.is_null())
    }

    pub fn parts(&self) -> &[Json] {
        match &self.content {
            Content::Parts(parts) => parts,
            _ => &[],
        }
    }

    pub fn calls(&self) -> &[Json] {
        self.field("tool_calls").and_then(Json::as_array).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn calls_mut(&mut self) -> &mut [Json] {
        if self.calls().is_empty() {
            return &mut [];
        }
        self.rest_mut().get_mut("tool_calls").and_then(Json::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
    }

    /// Whether it has a model's reasoning, in a field or as a part of its content.
    pub(crate) fn has_reasoning(&self) -> bool {
        REASONING_FIELDS.iter().chain(&SIGNED_FIELDS).any(|name| self.field(name).is_some())
            || self.parts().iter().any(is_reasoning)
    }

    pub(crate) fn strip_reasoning(&mut self) {
        for name in REASONING_FIELDS.into_iter().chain(SIGNED_FIELDS) {
            if self.field(name).is_some() {
                self.rest_mut().shift_remove(name);
            }
        }
        if self.parts().iter().any(is_reasoning) {
            let parts: Vec<_> = self.parts().iter().filter(|part| !is_reasoning(part)).cloned().collect();
            self.content = if parts.is_empty() { Content::Text("".into()) } else { Content::Parts(parts.into()) };
        }
    }

    /// The id of the call that this tool message answers.
    pub fn answers(&self) -> Option<&str> {
        self.field("tool_call_id")?.as_str()
    }

    /// The content's text, with a line break between parts.
    pub fn text(&self) -> Cow<'_, str> {
        match &self.content {
            Content::Text(text) => Cow::Borrowed(text),
            _ => self.parts().iter().filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n").into(),
        }
    }

    /// Replaces each piece of the content's text by what `edit` returns. A borrowed result means no change.
    pub(crate) fn edit_text(&mut self, mut edit: impl FnMut(&str) -> Cow<'_, str>) {
        match &mut self.content {
            Content::Text(text) => {
                if let Cow::Owned(edited) = edit(text) {
                    *text = edited.into();
                }
            }
            Content::Parts(parts) => {
                for index in 0..parts.len() {
                    if let Some(Cow::Owned(edited)) = parts[index]["text"].as_str().map(&mut edit) {
                        Arc::make_mut(parts)[index]["text"] = edited.into();
                    }
                }
            }
            Content::Absent | Content::Null => {}
        }
    }

    /// Puts paragraphs before and after the content. Either may be empty.
    pub(crate) fn surround(&mut self, before: &str, after: &str) {
        if let Content::Parts(parts) = &mut self.content {
            let part = |text: &str| (!text.is_empty()).then(|| text_part(text));
            *parts = Arc::new(part(before).into_iter().chain(parts.iter().cloned()).chain(part(after)).collect());
        } else {
            self.content = Content::Text(paragraphs([before, &self.text(), after]).into());
        }
    }

    /// The field that has its reasoning, and that text.
    pub(crate) fn reasoning(&self) -> Option<(&'static str, &str)> {
        REASONING_FIELDS.into_iter().find_map(|name| Some((name, self.field(name)?.as_str()?)))
    }

    /// The reasoning of a message that has no content yet.
    pub(crate) fn open_reasoning(&self) -> Option<(&'static str, &str)> {
        self.reasoning().filter(|_| matches!(self.content, Content::Absent | Content::Null))
    }

    /// Adds to the end of the content's last text or, if there is no content, to the reasoning.
    pub(crate) fn append_text(&mut self, more: &str) {
        if let Some((name, text)) = self.open_reasoning() {
            let text = [text, more].concat();
            self.rest_mut().insert(name.into(), text.into());
            return;
        }
        let mut left = self.parts().iter().filter(|part| part["text"].is_string()).count().max(1);
        self.edit_text(|text| {
            left -= 1;
            if left == 0 { [text, more].concat().into() } else { text.into() }
        });
    }
}

/// The texts that are not empty, with a blank line between them.
pub fn paragraphs<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    texts.into_iter().filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n")
}

pub fn is_reasoning(part: &Json) -> bool {
    ["thinking", "redacted_thinking", "reasoning"].iter().any(|kind| part["type"] == *kind)
}

pub fn is_text(part: &Json) -> bool {
    part["type"] == "text"
}

pub fn text_part(text: &str) -> Json {
    json!({"type": "text", "text": text})
}

pub fn call_id(call: &Json) -> &str {
    call["id"].as_str().unwrap_or_default()
}

pub fn call_name(call: &Json) -> Option<&str> {
    call["function"]["name"].as_str().or_else(|| call["custom"]["name"].as_str())
}

/// A call's arguments, or a custom tool's input, as text.
pub fn call_arguments(call: &Json) -> Cow<'_, str> {
    match &call["function"]["arguments"] {
        Json::String(text) => text.into(),
        Json::Null => call["custom"]["input"].as_str().unwrap_or_default().into(),
        object => object.to_string().into(),
    }
}

impl TryFrom<Json> for Message {
    type Error = Error;

    fn try_from(value: Json) -> Result<Self> {
        let Json::Object(mut fields) = value else { return refuse("a message must be an object") };
        let Some(Json::String(role)) = fields.shift_remove("role") else {
            return refuse("a message needs a string in \"role\"");
        };
        let content = fields.shift_remove("content").map_or(Ok(Content::Absent), Content::try_from)?;
        Self::new(Role::parse(&role)?, content, fields)
    }
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let len = 1 + usize::from(self.content != Content::Absent) + self.rest().count();
        let mut map = serializer.serialize_map(Some(len))?;
        map.serialize_entry("role", self.role.name())?;
        match &self.content {
            Content::Absent => {}
            Content::Null => map.serialize_entry("content", &Json::Null)?,
            Content::Text(text) => map.serialize_entry("content", text)?,
            Content::Parts(parts) => map.serialize_entry("content", parts)?,
        }
        self.rest().try_for_each(|(name, value)| map.serialize_entry(name, value))?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::try_from(Json::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
