//! The layer that never changes: system prompt and tools. Sessions that have the same one share it.

use minijinja::Value;

use super::present::Presenter;
use crate::error::{Error, Result};
use crate::message::{Json, Message, Role};
use crate::model::{Counter, Model};
use crate::settings::{Limits, Settings};
use crate::state::Layer;
use crate::template::{Frames, Request, from_json};
use crate::tokenizer::Encoded;

pub struct Fixed {
    pub counter: Counter,
    pub messages: Vec<Message>,
    /// The system prompt, for a template that has no system role.
    pub opening: String,
    pub tools: Vec<Json>,
    pub tools_value: Value,
    /// The smallest prompt with this layer, from which every other starts.
    pub encoded: Encoded,
    pub frames: Frames,
    pub tokens: usize,
    pub limits: Limits,
}

impl Fixed {
    pub fn new(model: &Model, settings: &Settings, layer: &Layer, lead: &[Message]) -> Result<Self> {
        let tools = layer.tools.as_ref().unwrap_or(&settings.tools).clone();
        let tools_value = if tools.is_empty() { ().into() } else { from_json(&tools.clone().into()) };
        let counter = model.counter(!tools.is_empty()).clone();

        // A caller who holds the whole history often has the system prompt in it as well.
        let system = layer.system.as_ref().or(settings.system.as_ref());
        let system =
            system.filter(|system| !system.is_empty() && lead.iter().all(|message| message.text() != **system));
        let mut presenter = Presenter::new(counter.quirks(), None, String::new());
        presenter
            .lead(system.map(|text| Message::plain(Role::System, text)).into_iter().chain(lead.to_vec()).collect());
        let (messages, opening) = (presenter.out.clone(), presenter.opening.clone());
        presenter.step(Message::plain(Role::User, "."), Vec::new());
        let smallest = presenter.out;

        let mut encoded = Encoded::default();
        let text = match &counter {
            Counter::Exact(tokenizer, template) => {
                let text = template.render(&Request { messages: &smallest, tools: &tools_value, clock: 0 })?;
                encoded.rewrite(tokenizer, 0, text.as_bytes())?;
                encoded.ids.len()
            }
            Counter::Hosted(hosted) => {
                hosted.opening(&tools) + smallest.iter().map(|m| hosted.message(m)).sum::<usize>()
            }
        };
        let media = smallest.iter().filter_map(|message| model.media(message, settings.media_tokens));
        let tokens = media.fold(text, usize::saturating_add);
        if tokens > settings.budget {
            let what = "the system prompt, the tools and the framing of one turn";
            return Err(Error::Budget { what, needed: tokens, budget: settings.budget });
        }
        let frames = Frames::new(messages.len());
        Ok(Self {
            frames,
            counter,
            messages,
            opening,
            tools,
            tools_value,
            encoded,
            tokens,
            limits: settings.limits(tokens),
        })
    }
}
