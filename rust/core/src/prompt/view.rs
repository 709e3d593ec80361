//! The messages, text and token ids that a state's prompt has.
//!
//! Within an epoch a view is built from the one before, at the cost of the new messages alone. The two share their
//! buffers, so the earlier view stays valid and is not copied.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::present::{Answer, Presenter, Step};
use super::shown::{Shown, shown};
use super::writer::{Writer, Writing};
use super::{Origin, Part, Preamble, links, markers};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::message::{Content, Message, Role, paragraphs};
use crate::model::{Counter, Images};
use crate::settings::Strategy;
use crate::state::{Entry, State};
use crate::tokenizer::Encoded;
use shared_vec::{SharedVec, common_prefix};

#[derive(Clone)]
pub struct View {
    pub preamble: Arc<Preamble>,
    pub messages: SharedVec<Message>,
    /// One for each of `messages`.
    pub origins: SharedVec<Origin>,
    encoded: Encoded,
    /// What is sent in place of `encoded`, if the last message is left open.
    open: Option<Encoded>,
    /// For a hosted model, the estimate up to the end of each message.
    ends: SharedVec<usize>,
    pub writing: Writing,
    /// The tokens of all images, sounds and files, if there is any.
    media: Option<usize>,
    pub images: Images,
    /// Set if it has extras, and then to the view that it extends with them, if there is one.
    extras: Option<Option<Arc<View>>>,
    pub epoch: u32,
    pub rewrites: u32,
    /// How many messages of the history it covers, or 0 if none of them is a turn.
    covers: usize,
    /// The count before calibration.
    pub estimate: usize,
    pub tokens: usize,
}

impl View {
    /// `before` is a view that was served from an earlier state of the same session.
    pub fn of(engine: &Engine, state: &State, before: Option<&Arc<Self>>) -> Result<Self> {
        let earlier = before;
        let before = before.filter(|before| before.rewrites == state.rewrites && before.covers > 0);
        // After extras were withdrawn, the view from before they were added still holds.
        let usable = before.and_then(|before| match &before.extras {
            Some(without) if before.epoch != state.epoch => without.as_ref(),
            _ => Some(before),
        });
        let Some(before) = usable else {
            // An edit or a late result leaves most of the text as it was.
            let preamble = engine.preamble(state)?;
            let like = earlier.filter(|earlier| Arc::ptr_eq(&earlier.preamble, &preamble));
            return Self::anew(engine, state, &preamble, like.map(Arc::as_ref));
        };
        let without_extras = match (&before.extras, state.extras.is_empty()) {
            (None, false) => Self::up_to_extras(state, before.covers, |end| before.grown(engine, state, end)),
            _ => None,
        };
        let before = without_extras.as_ref().unwrap_or(before);
        let extras = before.extras.clone().or_else(|| (!state.extras.is_empty()).then(|| Some(before.clone())));
        Ok(Self { extras, ..before.grown(engine, state, state.len())? })
    }

    /// `like` is a view whose text probably begins the same, which saves encoding that again.
    pub fn anew(engine: &Engine, state: &State, preamble: &Arc<Preamble>, like: Option<&Self>) -> Result<Self> {
        if preamble.is_from_release_1 != state.window.is_from_release_1 {
            return Self::anew(engine, state, &engine.preamble(state)?, like);
        }
        let up_to = |end| Self::up_to(engine, state, preamble, like, end);
        let Some(without) = Self::up_to_extras(state, state.start(), up_to) else {
            return Ok(Self { extras: (!state.extras.is_empty()).then_some(None), ..up_to(state.len())? });
        };
        Ok(Self { extras: Some(Some(without.clone())), ..without.grown(engine, state, state.len())? })
    }

    /// The view that ends before the first message with an extra, if that is past `start` and parts no call from its
    /// result. A template may also refuse a conversation that ends there.
    fn up_to_extras(state: &State, start: usize, build: impl Fn(usize) -> Result<Self>) -> Option<Arc<Self>> {
        let end = state.extras.first().map(|extra| extra.index).filter(|&end| end > start)?;
        let parts_a_step = state
            .history
            .since(end)
            .ok()?
            .iter()
            .any(|entry| entry.call.is_some_and(|call| (call.message as usize) < end));
        (!parts_a_step).then(|| build(end).ok().map(Arc::new))?
    }

    /// The view of the history up to message `end`, built from nothing.
    fn up_to(
        engine: &Engine,
        state: &State,
        preamble: &Arc<Preamble>,
        like: Option<&Self>,
        end: usize,
    ) -> Result<Self> {
        let mut presenter = Presenter::new(preamble.counter.accepts(), None, preamble.opening.clone());
        presenter.is_from_release_1 = state.window.is_from_release_1;
        (presenter.messages, presenter.origins) = (preamble.messages.clone(), preamble.origins.clone());
        let mut memory = Some(markers::memory(&state.window.slots, &state.window.sections));
        let mut place_memory = |presenter: &mut Presenter| {
            if let Some(memory) = memory.take() {
                presenter.opening = paragraphs([presenter.opening.as_str(), &memory]);
            }
        };
        let first_after_memory = if state.window.is_from_release_1 { 0 } else { state.start() };
        for (index, step) in steps(engine, state, state.present()?.take_while(|&(index, _)| index < end)) {
            if index >= first_after_memory {
                place_memory(&mut presenter);
            }
            presenter.step(step);
        }
        place_memory(&mut presenter);
        presenter.finish();
        let empty = Self {
            preamble: preamble.clone(),
            messages: SharedVec::default(),
            origins: SharedVec::default(),
            encoded: like.map_or(&preamble.encoded, |like| like.writing.canonical(&like.encoded)).clone(),
            open: None,
            ends: SharedVec::default(),
            writing: Writing::default(),
            media: None,
            images: Images::NONE,
            extras: None,
            epoch: 0,
            rewrites: 0,
            covers: 0,
            estimate: 0,
            tokens: 0,
        };
        empty.extended(engine, state, presenter, end)
    }

    /// This view with the messages of the history that follow it, up to `end`.
    fn grown(&self, engine: &Engine, state: &State, end: usize) -> Result<Self> {
        let last = self.messages.last().map(|message| message.role);
        let mut presenter = Presenter::new(self.preamble.counter.accepts(), last, String::new());
        presenter.is_from_release_1 = state.window.is_from_release_1;
        for (_, step) in steps(engine, state, (self.covers..).zip(state.history.range(self.covers..end)?)) {
            presenter.step(step);
        }
        self.extended(engine, state, presenter, end)
    }

    fn extended(&self, engine: &Engine, state: &State, mut news: Presenter, end: usize) -> Result<Self> {
        if !state.window.is_from_release_1 {
            links::mend(state, &self.messages, &mut news.messages, &news.origins)?;
        }
        let costs =
            news.messages.iter().filter_map(|message| engine.model.media(message, engine.settings.media_tokens));
        let media = costs.chain(self.media).reduce(usize::saturating_add);
        let images =
            news.messages.iter().flat_map(|message| engine.model.images(message)).fold(self.images, Images::and);
        let (mut messages, mut origins, mut ends) = (self.messages.clone(), self.origins.clone(), self.ends.clone());
        messages.append(news.messages);
        origins.append(news.origins);
        let (encoded, writing, text_tokens) = match &self.preamble.counter {
            Counter::Exact(..) => {
                let Writer { encoded, writing, .. } = self.written(engine, state, &messages, &origins)?;
                let tokens = encoded.ids.len();
                (encoded, writing, tokens)
            }
            Counter::Hosted(hosted) => {
                let mut total = ends.last().copied().unwrap_or_else(|| hosted.opening(&self.preamble.tools));
                for message in &messages[ends.len()..] {
                    total += hosted.message(message, &self.preamble.tools);
                    total += if state.window.is_from_release_1 { 0 } else { hosted.hidden_reasoning(message) };
                    ends.rewrite(ends.len(), &[total]);
                }
                (Encoded::default(), Writing::default(), total)
            }
        };
        let estimate = text_tokens.saturating_add(media.unwrap_or(0));
        let covers = if end > state.lead.len() { end } else { 0 };
        let (preamble, epoch) = (self.preamble.clone(), state.epoch);
        let mut view = Self {
            preamble,
            messages,
            origins,
            encoded,
            ends,
            open: None,
            writing,
            media,
            images,
            extras: None,
            epoch,
            rewrites: state.rewrites,
            covers,
            estimate,
            tokens: estimate,
        };
        if !view.is_exact() {
            let may_compact = engine.settings.strategy != Strategy::Full;
            view.tokens = state.calibration.count(estimate, epoch, &view.preamble.limits, may_compact);
        }
        Ok(view)
    }

    /// A writer that has written this view's messages.
    fn writer<'a>(&'a self, engine: &'a Engine, clock: i64) -> Result<Writer<'a>> {
        let (model, preamble) = (&engine.model, &*self.preamble);
        let (tokenizer, template) = model.exact(!preamble.tools.is_empty())?;
        let (encoded, writing) = (self.encoded.clone(), self.writing.clone());
        Ok(Writer { model, tokenizer, template, preamble, clock, encoded, writing })
    }

    /// A writer that has written `messages`, which begin with this view's.
    fn written<'a>(
        &'a self,
        engine: &'a Engine,
        state: &State,
        messages: &[Message],
        origins: &[Origin],
    ) -> Result<Writer<'a>> {
        let (mut writer, mut newest) = (self.writer(engine, state.clock)?, None);
        for place in (self.messages.len()..messages.len()).filter(|&place| messages[place].role == Role::Assistant) {
            // A reply whose calls were split for the template comes more than once.
            let Some(index) = origins[place].index().filter(|&index| newest.replace(index) != Some(index)) else {
                continue;
            };
            let Some(sampled) = state.verbatim(index, state.entry(index)?) else { continue };
            // The model has not seen a filler turn that was added to make way for its reply.
            let is_filler =
                |before: &usize| origins[*before].part == Part::Filler && messages[*before].role == Role::User;
            let prompted =
                place.checked_sub(1).filter(|before| sampled.begun.is_none() && is_filler(before)).unwrap_or(place);
            match &sampled.begun {
                Some(begun) => writer.write_open(&messages[..place], begun)?,
                None if self.has_turns() && prompted == self.messages.len() => {}
                None => writer.write(&messages[..prompted])?,
            }
            writer.add_sampled(&messages[..=place], prompted, sampled)?;
        }
        writer.write(messages)?;
        Ok(writer)
    }

    /// The last message, in the form in which a model can go on with it.
    pub fn open_message(&self, state: &State) -> Result<Message> {
        let is_newest =
            self.origins.last().and_then(|origin| origin.index()).is_some_and(|index| index + 1 == state.len());
        let has_text = |last: &Message| {
            matches!(last.content, Content::Text(_)) || !last.text().is_empty() || last.open_reasoning().is_some()
        };
        let Some(last) =
            self.messages.last().filter(|last| is_newest && last.role == Role::Assistant && has_text(last))
        else {
            let cause = "continue_final needs the last message to be an assistant's, with text and without tool calls";
            return Err(Error::Message(cause.into()));
        };
        let mut last = last.clone();
        // A sampled reply that has no content and no stop was cut off in its reasoning.
        let is_cut = state.entry(state.len() - 1)?.sampled.as_ref().is_some_and(|sampled| sampled.stop.is_empty());
        if is_cut && last.text().is_empty() && last.reasoning().is_some() {
            last.content = Content::Null;
        }
        Ok(last)
    }

    /// This view, ending inside its last message.
    pub fn left_open(mut self, engine: &Engine, state: &State) -> Result<Self> {
        let last = self.open_message(state)?;
        if self.has_text() {
            let mut writer = self.writer(engine, state.clock)?;
            writer.write_open(&self.messages[..self.messages.len() - 1], &last)?;
            let open = writer.encoded;
            self.tokens = (self.tokens + open.ids.len()).saturating_sub(self.encoded.ids.len());
            self.open = Some(open);
        }
        if self.tokens > engine.settings.budget {
            let what = "the messages, with the last one left open,".into();
            return Err(Error::Budget { what, needed: self.tokens, budget: engine.settings.budget });
        }
        Ok(self)
    }

    /// The text and ids that the model is given. They are empty for a hosted model.
    pub fn sent(&self) -> &Encoded {
        self.open.as_ref().unwrap_or(&self.encoded)
    }

    /// The rendered text, in UTF-8. It is empty for a hosted model.
    pub fn text(&self) -> Cow<'_, [u8]> {
        let Counter::Exact(tokenizer, _) = &self.preamble.counter else { return Cow::default() };
        self.sent().ending(tokenizer, usize::MAX)
    }

    /// The tokens of each message. For a hosted model these are places in the estimate, before calibration.
    pub fn token_ranges(&self, engine: &Engine, clock: i64) -> Result<Vec<Range<usize>>> {
        let boundaries = match &self.preamble.counter {
            Counter::Hosted(hosted) => {
                [hosted.opening(&self.preamble.tools)].iter().chain(&*self.ends).copied().collect()
            }
            Counter::Exact(..) => {
                let mut boundaries = self.writer(engine, clock)?.boundaries(&self.messages)?;
                if let Some(open) = &self.open {
                    boundaries.iter_mut().for_each(|token| *token = open.ids.len().min(*token));
                    boundaries[self.messages.len()] = open.ids.len();
                }
                boundaries
            }
        };
        Ok(boundaries.windows(2).map(|pair| pair[0]..pair[1]).collect())
    }

    /// Marks a view that was built from a trial state as that of the real one, which shows the same.
    pub fn belongs_to(&mut self, state: &State) {
        (self.epoch, self.rewrites) = (state.epoch, state.rewrites);
    }

    /// About how many tokens of its estimate have to go for its calibrated count to come down to `limit`.
    pub fn excess_over(&self, limit: usize) -> usize {
        (self.tokens.saturating_sub(limit) as f64 * (self.estimate as f64 / self.tokens.max(1) as f64)).ceil() as usize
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
            return common_prefix(&self.sent().ids, &before.sent().ids);
        }
        let same_tools = Arc::ptr_eq(&self.preamble, &before.preamble) || self.preamble.tools == before.preamble.tools;
        let grows = self.epoch == before.epoch && before.has_turns();
        let shared = if grows { before.messages.len() } else { common_prefix(&self.messages, &before.messages) };
        let end = shared.checked_sub(1).and_then(|last| self.ends.get(last)).filter(|_| same_tools);
        end.map_or(0, |&end| end.min(self.tokens).min(before.tokens))
    }
}

/// Groups numbered messages into steps, each result with its call however late it came. A result is left out if its
/// call is not among them.
fn steps<'a>(
    engine: &Engine,
    state: &State,
    entries: impl Iterator<Item = (usize, &'a Entry)> + Clone,
) -> impl Iterator<Item = (usize, Step)> {
    let mut results: Vec<_> = entries.clone().filter_map(|(index, entry)| Some((entry.call?, index, entry))).collect();
    results.sort_by_key(|(call, ..)| call.message);
    let mut results = results.into_iter().peekable();
    let origin = |index| Origin::history(if index < state.start() { Part::Pinned } else { Part::Turn }, index);
    entries.filter(|(_, entry)| entry.call.is_none()).map(move |(index, entry)| {
        let so_far = std::iter::from_fn(|| results.next_if(|(call, ..)| call.message as usize <= index));
        let Shown { message, mut aside } = shown(engine, state, index, entry);
        let (mut answers, mut is_newest) = (Vec::new(), index + 1 == state.window.kept);
        for (call, index, entry) in so_far.filter(|(call, ..)| call.message as usize == index) {
            let result = shown(engine, state, index, entry);
            aside = paragraphs([aside.as_str(), &result.aside]);
            is_newest |= index + 1 == state.window.kept;
            answers.push(Answer { place: call.place.into(), message: result.message, origin: origin(index) });
        }
        (index, Step { message, origin: origin(index), answers, aside, ends_turn: is_newest && state.window.ends_turn })
    })
}
