//! A reply as the model sampled it.

use std::sync::Arc;

use super::{Entry, State};
use crate::error::{Error, Result};
use crate::message::Message;
use crate::tokenizer::Tokenizer;

/// The ids of a reply, which prompts have in place of its rendering until the next compaction.
pub struct Sampled {
    pub ids: Vec<u32>,
    /// The text of the stop that the ids end with, if they have one.
    pub stop: String,
    /// The message that the prompt left open, if the caller wrote that and the ids go on from it.
    pub begun: Option<Message>,
    /// Whether the parsed message has control strings in its text, which must be defused wherever it is rendered.
    pub has_controls: bool,
}

/// One result of an engine.
pub struct Sampling {
    pub message: Message,
    /// Nothing if the reply had something to redact.
    pub sampled: Option<Arc<Sampled>>,
    /// How many of the ids were sampled earlier, for the message that this one completes.
    pub carried: usize,
    /// One for each of the other ids.
    pub logprobs: Option<Vec<f64>>,
    /// Whether it takes the place of the last message, which the prompt left open.
    pub continues: bool,
}

impl Sampled {
    pub fn without_stop(&self, tokenizer: &Tokenizer) -> Result<&[u32]> {
        let mut len = self.ids.len();
        let stop_bytes =
            |len: usize| tokenizer.decode(self.ids[..len].last().copied(), &self.ids[len..]).map(|text| text.len());
        while len > 0 && stop_bytes(len)? < self.stop.len() {
            len -= 1;
        }
        Ok(&self.ids[..len])
    }
}

impl State {
    /// The ids that a prompt has for this message. A compaction renders every earlier reply from its text.
    pub fn verbatim<'a>(&self, index: usize, entry: &'a Entry) -> Option<&'a Arc<Sampled>> {
        entry.sampled.as_ref().filter(|_| index >= self.window.kept && self.stale.is_none())
    }

    pub(super) fn add_sampled(&mut self, sampling: &Sampling) -> Result<()> {
        if sampling.continues {
            let last = self.len().checked_sub(1).filter(|&last| last >= self.start());
            let last =
                last.ok_or_else(|| Error::Log("a stored reply completes a message that the log does not have".into()))?;
            self.history.truncate(last);
            self.roles.truncate(last);
            self.marks.truncate(last);
            // The ids still extend the last prompt's, so the epoch goes on, although its view has to be built again.
            (self.served, self.rewrites) = (self.served.min(last), self.rewrites.wrapping_add(1));
            if self.window.kept > last {
                Arc::make_mut(&mut self.window).kept = last;
            }
        }
        self.add(&sampling.message, None, sampling.sampled.clone())
    }
}
