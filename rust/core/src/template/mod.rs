//! Renders a model's chat template, byte for byte as `transformers` does. No template is special-cased by name.
//!
//! Rendering the whole history on every turn would make a turn's cost grow with the conversation, so there are two
//! shortcuts. Both must give the same text as a full rendering, which remains the fallback:
//!
//! - `skeleton` renders a few representative messages in place of the history. `locality` analyses the template's
//!   source to decide whether that is safe.
//! - `frames` skips the template for turns of plain text, by reusing the constant text that it writes around them.
//!
//! `dialect`, `translate`, `python` and `value` make minijinja behave like Jinja2, and `fuel` bounds its work.
//! `capabilities` finds out which
//! conversations a template accepts, and `seams` what it writes between messages. From those, `boundaries` finds each
//! message in a rendered prompt, and `replies` the text that the assistant wrote. `bridge` finds what follows a reply
//! that stands in the prompt as it was sampled.

mod boundaries;
mod bridge;
mod capabilities;
mod dialect;
mod frames;
mod fuel;
mod locality;
mod python;
mod replies;
mod seams;
mod skeleton;
mod translate;
mod value;

use std::collections::BTreeMap;
use std::sync::Arc;

use minijinja::value::Object;
use minijinja::{Environment, Value};
use serde_json::json;

use crate::error::{Error, Result};
use crate::message::{Fields, Message, Role};
use crate::work::Work;
pub use bridge::Bridge;
pub use capabilities::Capabilities;
pub use frames::Frames;
use frames::{CommonFrames, CopiedText, Learned};
use locality::Tests;
pub use skeleton::Skeleton;
pub use value::{from_json, parse_arguments};

const NAME: &str = "chat_template";

pub struct Template {
    env: Environment<'static>,
    source: String,
    pub accepts: Capabilities,
    /// What the template looks for in messages. Present only if a skeleton can replace any history.
    local: Option<Tests>,
    /// The same, present if a skeleton can replace a history that has no tool calls.
    local_without_calls: Option<Tests>,
    /// Present if turns of plain text can be written from frames, without rendering.
    copied: Option<CopiedText>,
    /// By a digest of the tools and of the shape of the opening messages.
    common_frames: Learned<[u8; 32], CommonFrames>,
    seams: seams::Seams,
}

/// The input of one rendering.
pub struct Request<'a> {
    pub messages: &'a [Message],
    pub tools: &'a Value,
    /// Local time in seconds, frozen for the session so that the prefix does not change at midnight.
    pub clock: i64,
    /// Whether the text ends with the opening of the model's reply.
    pub generation_prompt: bool,
}

impl<'a> Request<'a> {
    pub fn new(messages: &'a [Message], tools: &'a Value, clock: i64) -> Self {
        Self { messages, tools, clock, generation_prompt: true }
    }
}

/// The template variables that change from one rendering to the next. The others are globals of the environment.
#[derive(Debug)]
struct Root {
    messages: Value,
    tools: Value,
    clock: i64,
    generation_prompt: bool,
}

impl Object for Root {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        match key {
            "messages" => Some(self.messages.clone()),
            "tools" => Some(self.tools.clone()),
            "add_generation_prompt" => Some(self.generation_prompt.into()),
            dialect::CLOCK => Some(self.clock.into()),
            _ => None,
        }
    }
}

fn failed(error: minijinja::Error) -> Error {
    Error::Template(error.to_string().chars().take(400).collect())
}

impl Template {
    pub fn reads_clock(&self) -> bool {
        self.source.contains("strftime_now")
    }

    /// `arguments` are the template's other variables: special tokens, and switches such as `enable_thinking`.
    pub fn new(source: &str, arguments: &Fields) -> Result<Self> {
        let marked = translate::with_marked_generations(source);
        let source = translate::normalized(source).map_err(failed)?;
        let arguments: BTreeMap<_, _> = arguments.iter().map(|(name, json)| (name.clone(), from_json(json))).collect();
        let mut env = dialect::environment().map_err(failed)?;
        env.add_global("documents", ());
        arguments.iter().for_each(|(name, value)| env.add_global(name.clone(), value.clone()));
        translate::with_python_lookups(&source)
            .and_then(|source| env.add_template_owned(NAME, source))
            .map_err(failed)?;
        marked.map_or(Ok(()), |marked| replies::add_marked(&mut env, &marked)).map_err(failed)?;

        let tree =
            dialect::syntax().and_then(|syntax| minijinja::machinery::parse(&source, NAME, syntax)).map_err(failed)?;
        let [local, local_without_calls] = [true, false].map(|calls| locality::read(&source, &tree, &arguments, calls));
        let mut template = Self {
            env,
            common_frames: Learned::default(),
            source: source.to_string(),
            accepts: Capabilities::default(),
            local,
            local_without_calls,
            copied: None,
            seams: seams::Seams::default(),
        };
        template.accepts = Capabilities::of(&template);
        if !template.skeleton_agrees(true) {
            template.local = None;
        }
        if !template.skeleton_agrees(false) {
            (template.local, template.local_without_calls) = (None, None);
        }
        let copied = |tests: &Option<Tests>, allows_calls| {
            CopiedText::new(tests.as_ref()?.constants.as_ref()?, template.reads_clock(), allows_calls)
        };
        template.copied = copied(&template.local, true).or_else(|| copied(&template.local_without_calls, false));
        Ok(template)
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// The template's tests, if a skeleton can be used at least for conversations without tool calls.
    fn plain_tests(&self) -> Option<&Tests> {
        self.local.as_ref().or(self.local_without_calls.as_ref())
    }

    fn value(&self, message: &Message) -> Value {
        value::from_message(message, self.accepts.parts[message.role as usize], self.accepts.parsed_arguments)
    }

    pub fn render(&self, request: &Request) -> Result<String> {
        self.render_values(request, request.messages.iter().map(|message| self.value(message)).collect())
    }

    /// Renders as `transformers` would if a reply with calls came straight from an OpenAI client: with null content, and
    /// with its arguments as text. A few templates write calls only then.
    pub fn render_unprepared(&self, request: &Request) -> Result<String> {
        let value = |message: &Message| match message.field("tool_calls") {
            Some(calls) => from_json(&json!({"role": message.role.name(), "content": null, "tool_calls": calls})),
            None => self.value(message),
        };
        self.render_values(request, request.messages.iter().map(value).collect())
    }

    fn render_values(&self, request: &Request, messages: Vec<Value>) -> Result<String> {
        self.render_named(NAME, request, messages)
    }

    fn render_named(&self, name: &str, request: &Request, messages: Vec<Value>) -> Result<String> {
        if messages.is_empty() {
            // `transformers` refuses to render nothing, and many templates fail on it.
            return Ok(String::new());
        }
        Work::count(|work| work.rendered_messages += messages.len());
        let Request { clock, generation_prompt, .. } = *request;
        let root = Root { messages: messages.into(), tools: request.tools.clone(), clock, generation_prompt };
        let (messages, root) = (root.messages.clone(), Value::from_object(root));
        fuel::within_limit(&self.env, &messages, request.tools, |env| env.get_template(name)?.render(root.clone()))
            .map_err(failed)
    }

    /// Cross-checks the locality analysis: renders a sample conversation turn by turn, both in full and from a
    /// skeleton, and returns whether the two always match.
    fn skeleton_agrees(&self, with_calls: bool) -> bool {
        let tools = if with_calls { from_json(&capabilities::sample_tools()) } else { ().into() };
        let mut messages: Vec<_> =
            self.accepts.system.then(|| Message::plain(Role::System, "rules")).into_iter().collect();
        let (mut skeleton, mut text) = (Skeleton::default(), String::new());
        for turn in 0..16 {
            if with_calls && turn % 5 > 1 {
                let id = format!("id{turn:07}");
                let mut call = capabilities::sample_calls(&[(&id, r#"{"key": "value"}"#)]);
                call.rest_mut().insert("reasoning_content".into(), format!("thought {turn}").into());
                messages.extend([call, Message::result(&id, &format!("result {turn}"))]);
            } else {
                messages.extend((turn > 0).then(|| Message::plain(Role::Assistant, &format!("answer {turn}"))));
                messages.push(Message::plain(Role::User, &format!("question {turn}")));
            }
            messages = messages.into_iter().map(|message| self.accepts.in_accepted_form(message)).collect();
            let request = Request::new(&messages, &tools, 0);
            // A failed rendering leaves nothing to compare with, so it must not count as agreement.
            let Ok(whole) = self.render(&request) else { return false };
            let old = text.as_bytes();
            match skeleton.extend_by_rendering(self, &request, &|bytes| old[old.len().saturating_sub(bytes)..].into()) {
                Ok((next, edit)) if [&old[..old.len() - edit.dropped], edit.tail()].concat() == whole.as_bytes() => {
                    (skeleton, text) = (next, whole);
                }
                _ => return false,
            }
        }
        true
    }
}
