//! The start of a prompt that never changes: the system prompt and the tools.
//!
//! It is rendered and encoded once, and shared by all sessions that have the same one.

use minijinja::Value;

use super::markers::RESULT_TOOL;
use super::present::Presenter;
use super::{Origin, Part};
use crate::error::{Error, Result};
use crate::message::{Json, Message};
use crate::model::{Counter, Model};
use crate::settings::{Limits, Settings};
use crate::state::Instructions;
use crate::template::{Frames, Request, from_json};
use crate::tokenizer::Encoded;

pub struct Preamble {
    pub counter: Counter,
    pub messages: Vec<Message>,
    pub origins: Vec<Origin>,
    /// The system prompt, for a template that has no system role.
    pub opening: String,
    pub tools: Vec<Json>,
    /// The tools as the template is given them.
    pub tools_value: Value,
    /// The smallest prompt with this preamble, from which every other starts.
    pub encoded: Encoded,
    pub frames: Frames,
    /// Whether the model has the tool that reads a whole result by its handle. Otherwise no prompt names one.
    pub has_handles: bool,
    pub tokens: usize,
    pub limits: Limits,
    /// Release 1 did not defuse the tools.
    pub is_from_release_1: bool,
}

impl Preamble {
    pub fn new(
        model: &Model,
        settings: &Settings,
        instructions: &Instructions,
        lead: &[Message],
        is_from_release_1: bool,
    ) -> Result<Self> {
        let mut tools = instructions.tools.as_ref().unwrap_or(&settings.tools).clone();
        // A tool's description may be a third party's text.
        if settings.defuse && !model.is_hosted() && !is_from_release_1 {
            tools.iter_mut().for_each(|tool| model.defuser.values(tool));
        }
        let tools_value = if tools.is_empty() { ().into() } else { from_json(&tools.clone().into()) };
        let counter = model.counter(!tools.is_empty()).clone();

        // A caller who holds the whole history often has the system prompt in it as well.
        let system = instructions.system.as_ref().or(settings.system.as_ref());
        let system =
            system.filter(|system| !system.is_empty() && lead.iter().all(|message| message.text() != **system));
        let mut presenter = Presenter::new(counter.accepts(), None, String::new());
        let system = system.map(|text| (Message::system(text), Origin::written(Part::System)));
        let lead =
            lead.iter().enumerate().map(|(index, message)| (message.clone(), Origin::history(Part::System, index)));
        presenter.lead(system.into_iter().chain(lead).collect());
        let (messages, origins, opening) =
            (presenter.messages.clone(), presenter.origins.clone(), presenter.opening.clone());
        presenter.message(Message::user("."), Origin::written(Part::Filler), Vec::new());
        let smallest = presenter.messages;

        let (mut encoded, mut frames) = (Encoded::default(), Frames::new(messages.len()));
        let text = match &counter {
            Counter::Exact(tokenizer, template) => {
                let request = Request::new(&smallest, &tools_value, 0);
                let text = template.render(&request)?;
                if smallest.len() == messages.len() + 1 {
                    frames = Frames::sharing(template, &request, &tools, &text);
                }
                encoded.rewrite(tokenizer, 0, text.as_bytes())?;
                encoded.ids.len()
            }
            Counter::Hosted(hosted) => {
                hosted.opening(&tools) + smallest.iter().map(|m| hosted.message(m, &tools)).sum::<usize>()
            }
        };
        let media = smallest.iter().filter_map(|message| model.media(message, settings.media_tokens));
        let tokens = media.fold(text, usize::saturating_add);
        if tokens > settings.budget {
            let what = "the system prompt, the tools and the framing of one turn";
            return Err(Error::Budget { what: what.into(), needed: tokens, budget: settings.budget });
        }
        Ok(Self {
            frames,
            counter,
            messages,
            origins,
            opening,
            has_handles: tools
                .iter()
                .any(|tool| tool["function"]["name"] == RESULT_TOOL || tool["name"] == RESULT_TOOL),
            tools,
            tools_value,
            encoded,
            tokens,
            is_from_release_1,
            limits: settings.limits(tokens),
        })
    }
}
