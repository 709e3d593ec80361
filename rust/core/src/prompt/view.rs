//! A state's prompt, built on the one before where the epoch allows.

use std::borrow::Cow;
use std::sync::Arc;

use super::present::Presenter;
use super::shown::shown;
use super::{Fixed, blocks};
use crate::engine::Engine;
use crate::error::Result;
use crate::message::{Message, paragraphs};
use crate::model::Counter;
use crate::state::{Entry, State};
use crate::tape::{Tape, common_prefix};
use crate::template::{Request, Skeleton};
use crate::tokenizer::Encoded;

#[derive(Clone)]
pub struct View {
    pub fixed: Arc<Fixed>,
    pub messages: Tape<Message>,
    /// Empty for a hosted model.
    pub encoded: Encoded,
    /// For a hosted model, the estimate up to the end of each message.
    ends: Tape<usize>,
    skeleton: Skeleton,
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
                let mut presenter = Presenter::new(before.fixed.counter.quirks(), last, String::new());
                present(engine, state, before.covers, &mut presenter)?;
                before.extended(engine, state, presenter.out)
            }
            _ => Self::anew(engine, state, &engine.fixed(state)?, None),
        }
    }

    /// `like` is a view whose text probably begins the same, which saves encoding that again.
    pub fn anew(engine: &Engine, state: &State, fixed: &Arc<Fixed>, like: Option<&Self>) -> Result<Self> {
        let memory = blocks::memory(&state.window.slots, &state.window.summary);
        let mut presenter = Presenter::new(fixed.counter.quirks(), None, paragraphs([fixed.opening.as_str(), &memory]));
        presenter.out.clone_from(&fixed.messages);
        if let Some(index) = state.window.pinned {
            presenter.step(shown(engine, state, index, state.entry(index)?), Vec::new());
        }
        present(engine, state, state.start(), &mut presenter)?;
        presenter.finish();
        let empty = Self {
            fixed: fixed.clone(),
            messages: Tape::default(),
            encoded: like.map_or(&fixed.encoded, |like| &like.encoded).clone(),
            ends: Tape::default(),
            skeleton: Skeleton::default(),
            media: None,
            epoch: 0,
            covers: 0,
            estimate: 0,
            tokens: 0,
        };
        empty.extended(engine, state, presenter.out)
    }

    fn extended(&self, engine: &Engine, state: &State, news: Vec<Message>) -> Result<Self> {
        let costs = news.iter().filter_map(|message| engine.model.media(message, engine.settings.media_tokens));
        let media = costs.chain(self.media).reduce(usize::saturating_add);
        let (mut messages, mut encoded, mut ends) = (self.messages.clone(), self.encoded.clone(), self.ends.clone());
        messages.append(news);
        let (skeleton, text_tokens) = match &self.fixed.counter {
            Counter::Exact(tokenizer, template) => {
                let request = Request { messages: &messages, tools: &self.fixed.tools_value, clock: state.clock };
                let old = |bytes| self.encoded.ending(tokenizer, bytes);
                let (skeleton, edit) = self.skeleton.extend(template, &self.fixed.frames, &request, &old)?;
                encoded.rewrite(tokenizer, edit.dropped, edit.tail())?;
                (skeleton, encoded.ids.len())
            }
            Counter::Hosted(hosted) => {
                let mut total = ends.last().copied().unwrap_or_else(|| hosted.opening(&self.fixed.tools));
                for message in &messages[ends.len()..] {
                    total += hosted.message(message);
                    ends.rewrite(ends.len(), &[total]);
                }
                (Skeleton::default(), total)
            }
        };
        let estimate = text_tokens.saturating_add(media.unwrap_or(0));
        let covers = if state.len() > state.lead.len() { state.len() } else { 0 };
        let (fixed, epoch) = (self.fixed.clone(), state.epoch);
        let mut view =
            Self { fixed, messages, encoded, ends, skeleton, media, epoch, covers, estimate, tokens: estimate };
        if let Some(usage) = state.usage.filter(|_| !view.is_exact()) {
            view.tokens = usage.correct(estimate, epoch);
        }
        Ok(view)
    }

    /// The rendered text, in UTF-8. It is empty for a hosted model.
    pub fn text(&self) -> Cow<'_, [u8]> {
        let Counter::Exact(tokenizer, _) = &self.fixed.counter else { return Cow::default() };
        self.encoded.ending(tokenizer, usize::MAX)
    }

    pub fn has_text(&self) -> bool {
        matches!(self.fixed.counter, Counter::Exact(..))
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
        let same_tools = Arc::ptr_eq(&self.fixed, &before.fixed) || self.fixed.tools == before.fixed.tools;
        let grows = self.epoch == before.epoch && before.has_turns();
        let shared = if grows { before.messages.len() } else { common_prefix(&self.messages, &before.messages) };
        let end = shared.checked_sub(1).and_then(|last| self.ends.get(last)).filter(|_| same_tools);
        end.map_or(0, |&end| end.min(self.tokens).min(before.tokens))
    }
}

/// Presents the history from message `start` on, each result beside its call however late it came.
fn present(engine: &Engine, state: &State, start: usize, presenter: &mut Presenter) -> Result<()> {
    let entries = state.history.since(start)?;
    let numbered = || (start..).zip(entries);
    let mut results: Vec<(_, usize, &Entry)> =
        numbered().filter_map(|(i, entry)| Some((entry.call?, i, entry))).collect();
    results.retain(|(call, ..)| call.message as usize >= start);
    results.sort_by_key(|(call, ..)| call.message);
    let mut results = results.into_iter().peekable();
    for (index, entry) in numbered().filter(|(_, entry)| entry.call.is_none()) {
        let own = std::iter::from_fn(|| results.next_if(|(call, ..)| call.message as usize == index));
        let own = own.map(|(call, index, entry)| (call.place.into(), shown(engine, state, index, entry)));
        presenter.step(shown(engine, state, index, entry), own.collect());
    }
    Ok(())
}
