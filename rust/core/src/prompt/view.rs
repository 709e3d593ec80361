//! The messages, text and token ids that a state's prompt has.
//!
//! Within an epoch a view is built from the one before, at the cost of the new messages alone. The two share their
//! buffers, so the earlier view stays valid and is not copied.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::present::{Answer, Presenter};
use super::shown::shown;
use super::{Origin, Part, Preamble, markers};
use crate::engine::Engine;
use crate::error::Result;
use crate::message::{Message, paragraphs};
use crate::model::Counter;
use crate::state::{Entry, State};
use crate::template::{Request, Skeleton};
use crate::tokenizer::Encoded;
use shared_vec::{SharedVec, common_prefix};

#[derive(Clone)]
pub struct View {
    pub preamble: Arc<Preamble>,
    pub messages: SharedVec<Message>,
    /// One for each of `messages`.
    pub origins: SharedVec<Origin>,
    /// Empty for a hosted model.
    pub encoded: Encoded,
    /// For a hosted model, the estimate up to the end of each message.
    ends: SharedVec<usize>,
    skeleton: Skeleton,
    /// The tokens of all images, sounds and files, if there is any.
    media: Option<usize>,
    pub epoch: u32,
    /// How many messages of the history it covers, or 0 if none of them is a turn.
    covers: usize,
    /// The count before calibration.
    pub estimate: usize,
    pub tokens: usize,
}

impl View {
    /// `before` is a view that was served from an earlier state of the same session.
    pub fn of(engine: &Engine, state: &State, before: Option<&Self>) -> Result<Self> {
        match before {
            Some(before) if before.epoch == state.epoch && before.covers > 0 => {
                let last = before.messages.last().map(|message| message.role);
                let mut presenter = Presenter::new(before.preamble.counter.accepts(), last, String::new());
                present(
                    engine,
                    state,
                    (before.covers..).zip(state.history.since(before.covers)?),
                    Part::Turn,
                    &mut presenter,
                );
                before.extended(engine, state, presenter)
            }
            _ => Self::anew(engine, state, &engine.preamble(state)?, None),
        }
    }

    /// `like` is a view whose text probably begins the same, which saves encoding that again.
    pub fn anew(engine: &Engine, state: &State, preamble: &Arc<Preamble>, like: Option<&Self>) -> Result<Self> {
        let memory = markers::memory(&state.window.slots, &state.window.summary);
        let mut presenter =
            Presenter::new(preamble.counter.accepts(), None, paragraphs([preamble.opening.as_str(), &memory]));
        (presenter.messages, presenter.origins) = (preamble.messages.clone(), preamble.origins.clone());
        present(engine, state, state.window.pinned.iter().copied().zip(&*state.pinned), Part::Pinned, &mut presenter);
        present(engine, state, (state.start()..).zip(state.history.since(state.start())?), Part::Turn, &mut presenter);
        presenter.finish();
        let empty = Self {
            preamble: preamble.clone(),
            messages: SharedVec::default(),
            origins: SharedVec::default(),
            encoded: like.map_or(&preamble.encoded, |like| &like.encoded).clone(),
            ends: SharedVec::default(),
            skeleton: Skeleton::default(),
            media: None,
            epoch: 0,
            covers: 0,
            estimate: 0,
            tokens: 0,
        };
        empty.extended(engine, state, presenter)
    }

    fn extended(&self, engine: &Engine, state: &State, news: Presenter) -> Result<Self> {
        let costs =
            news.messages.iter().filter_map(|message| engine.model.media(message, engine.settings.media_tokens));
        let media = costs.chain(self.media).reduce(usize::saturating_add);
        let (mut messages, mut encoded, mut ends) = (self.messages.clone(), self.encoded.clone(), self.ends.clone());
        let mut origins = self.origins.clone();
        messages.append(news.messages);
        origins.append(news.origins);
        let (skeleton, text_tokens) = match &self.preamble.counter {
            Counter::Exact(tokenizer, template) => {
                let request = Request::new(&messages, &self.preamble.tools_value, state.clock);
                let old = |bytes| self.encoded.ending(tokenizer, bytes);
                let (skeleton, edit) = self.skeleton.extend(template, &self.preamble.frames, &request, &old)?;
                encoded.rewrite(tokenizer, edit.dropped, edit.tail())?;
                (skeleton, encoded.ids.len())
            }
            Counter::Hosted(hosted) => {
                let mut total = ends.last().copied().unwrap_or_else(|| hosted.opening(&self.preamble.tools));
                for message in &messages[ends.len()..] {
                    total += hosted.message(message);
                    ends.rewrite(ends.len(), &[total]);
                }
                (Skeleton::default(), total)
            }
        };
        let estimate = text_tokens.saturating_add(media.unwrap_or(0));
        let covers = if state.len() > state.lead.len() { state.len() } else { 0 };
        let (preamble, epoch) = (self.preamble.clone(), state.epoch);
        let mut view = Self {
            preamble,
            messages,
            origins,
            encoded,
            ends,
            skeleton,
            media,
            epoch,
            covers,
            estimate,
            tokens: estimate,
        };
        if let Some(usage) = state.usage.filter(|_| !view.is_exact()) {
            view.tokens = usage.correct(estimate, epoch);
        }
        Ok(view)
    }

    /// The rendered text, in UTF-8. It is empty for a hosted model.
    pub fn text(&self) -> Cow<'_, [u8]> {
        let Counter::Exact(tokenizer, _) = &self.preamble.counter else { return Cow::default() };
        self.encoded.ending(tokenizer, usize::MAX)
    }

    /// The tokens of each message. For a hosted model these are places in the estimate, before calibration.
    pub fn token_ranges(&self, clock: i64) -> Result<Vec<Range<usize>>> {
        let boundaries = match &self.preamble.counter {
            Counter::Hosted(hosted) => {
                [hosted.opening(&self.preamble.tools)].iter().chain(&*self.ends).copied().collect()
            }
            Counter::Exact(tokenizer, template) => {
                let text = self.text();
                let text = String::from_utf8_lossy(&text);
                let bytes =
                    template.boundaries(&Request::new(&self.messages, &self.preamble.tools_value, clock), &text);
                // A token that lies across a boundary goes with the message that has its last byte.
                let ends = tokenizer.token_ends(&text, &self.encoded.ids)?;
                bytes.into_iter().map(|byte| ends.partition_point(|&end| end <= byte)).collect::<Vec<_>>()
            }
        };
        Ok(boundaries.windows(2).map(|pair| pair[0]..pair[1]).collect())
    }

    pub fn has_text(&self) -> bool {
        matches!(self.preamble.counter, Counter::Exact(..))
    }

    pub fn is_exact(&self) -> bool {
        self.has_text() && self.media.is_none()
    }

    pub fn has_turns(&self) -> bool {
        self.covers > 0
    }

    /// The leading tokens shared with an earlier prompt. For a hosted model, those of the messages they share.
    pub fn reused(&self, before: &Self) -> usize {
        if self.has_text() {
            return common_prefix(&self.encoded.ids, &before.encoded.ids);
        }
        let same_tools = Arc::ptr_eq(&self.preamble, &before.preamble) || self.preamble.tools == before.preamble.tools;
        let grows = self.epoch == before.epoch && before.has_turns();
        let shared = if grows { before.messages.len() } else { common_prefix(&self.messages, &before.messages) };
        let end = shared.checked_sub(1).and_then(|last| self.ends.get(last)).filter(|_| same_tools);
        end.map_or(0, |&end| end.min(self.tokens).min(before.tokens))
    }
}

/// Presents numbered messages, each result beside its call however late it came. A result is left out if its call is
/// not among them.
fn present<'a>(
    engine: &Engine,
    state: &State,
    entries: impl Iterator<Item = (usize, &'a Entry)> + Clone,
    part: Part,
    presenter: &mut Presenter,
) {
    let mut results: Vec<_> = entries.clone().filter_map(|(index, entry)| Some((entry.call?, index, entry))).collect();
    results.sort_by_key(|(call, ..)| call.message);
    let mut results = results.into_iter().peekable();
    for (index, entry) in entries.filter(|(_, entry)| entry.call.is_none()) {
        let so_far = std::iter::from_fn(|| results.next_if(|(call, ..)| call.message as usize <= index));
        let answers = so_far.filter(|(call, ..)| call.message as usize == index).map(|(call, index, entry)| Answer {
            place: call.place.into(),
            message: shown(engine, state, index, entry),
            origin: Origin::history(part, index),
        });
        presenter.step(shown(engine, state, index, entry), Origin::history(part, index), answers.collect());
    }
}
