//! What turns messages into tokens: a tokenizer with a chat template, or a hosted model's estimate.

mod defuse;
mod hosted;
mod media;

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use crate::error::Result;
use crate::message::{Fields, Json, Message};
use crate::template::{Quirks, Template};
use crate::tokenizer::Tokenizer;
pub use defuse::Defuser;
use hosted::Family;
pub use hosted::Hosted;

/// How a request is counted.
#[derive(Clone)]
pub enum Counter {
    Exact(Arc<Tokenizer>, Arc<Template>),
    Hosted(Arc<Hosted>),
}

pub struct Model {
    plain: Counter,
    with_tools: Counter,
    pub(crate) defuser: Defuser,
    fingerprint: u64,
}

impl Model {
    /// `tool_source` is the template for requests with tools, where the model has a second one.
    pub fn local(
        tokenizer: Arc<Tokenizer>,
        source: &str,
        tool_source: Option<&str>,
        arguments: &Fields,
    ) -> Result<Self> {
        let counter = |source| Ok(Counter::Exact(tokenizer.clone(), Template::new(source, arguments)?.into()));
        let plain = counter(source)?;
        let with_tools = tool_source.map_or_else(|| Ok(plain.clone()), counter)?;
        let sources = [source, tool_source.unwrap_or_default()].concat();
        let identity = format!("{} {} {sources}", tokenizer.fingerprint(), Json::Object(arguments.clone()));
        let defuser = Defuser::new(tokenizer.added(), &sources)?;
        Ok(Self { plain, with_tools, defuser, fingerprint: xxh3_64(identity.as_bytes()) })
    }

    /// The hosted model of this name, if there is one.
    pub fn hosted(name: &str) -> Result<Option<Self>> {
        let Some(hosted) = Hosted::named(name) else { return Ok(None) };
        let plain = Counter::Hosted(hosted.into());
        Ok(Some(Self { with_tools: plain.clone(), plain, defuser: Defuser::new(&[], hosted::MARKUP)?, fingerprint: 0 }))
    }

    /// Changes with anything that could change a token id.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    pub(crate) fn counter(&self, with_tools: bool) -> &Counter {
        if with_tools { &self.with_tools } else { &self.plain }
    }

    /// The tokens in a piece of text, with a hosted model's margin.
    pub fn count(&self, text: &str) -> usize {
        match &self.plain {
            Counter::Exact(tokenizer, _) => tokenizer.count(text),
            Counter::Hosted(hosted) => hosted.text(text),
        }
    }

    /// Whether a turn is rendered without the history: for plain chat, and with tool calls.
    pub fn is_incremental(&self) -> (bool, bool) {
        let of = |counter: &Counter| match counter {
            Counter::Exact(_, template) => template.is_incremental(),
            Counter::Hosted(_) => (true, true),
        };
        (of(&self.plain).0, of(&self.with_tools).1)
    }

    /// Whether the provider refuses signed reasoning once the text before it has changed.
    pub(crate) fn signs_reasoning(&self) -> bool {
        self.family() == Family::Claude
    }

    /// What the images, sounds and files of a message cost. `each` overrides the provider's rule.
    pub(crate) fn media(&self, message: &Message, each: Option<usize>) -> Option<usize> {
        let media = message.parts().iter().filter(|part| media::is_media(part));
        media.map(|part| each.unwrap_or_else(|| media::cost(part, self.family()))).reduce(usize::saturating_add)
    }

    fn family(&self) -> Family {
        match &self.plain {
            Counter::Hosted(hosted) => hosted.family,
            Counter::Exact(..) => Family::Other,
        }
    }
}

impl Counter {
    pub fn quirks(&self) -> &Quirks {
        match self {
            Self::Exact(_, template) => &template.quirks,
            Self::Hosted(hosted) => &hosted.quirks,
        }
    }
}
