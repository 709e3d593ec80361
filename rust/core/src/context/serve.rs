//! Makes the next prompt: extends the last one, or compacts when that would be too large.

use std::sync::Arc;

use super::notes::lasting_recall;
use super::{Draft, Prompt};
use crate::compaction::{Compactor, Outcome, has_too_many_rounds, is_flooded};
use crate::error::{Error, Result};
use crate::prompt::{Preamble, View};
use crate::recall::Quotation;
use crate::settings::{Limits, Strategy};
use crate::state::{Cause, Event, Request, State, SummaryRequest};

#[derive(Default)]
pub struct Serving<'a> {
    /// The caller's own id for the request.
    pub id: Option<&'a str>,
    /// The documents for this round. Without any list, those that it has stay.
    pub documents: Option<&'a [&'a str]>,
    /// The Unix time of a recorded request that is being replayed, in milliseconds.
    pub millis: Option<i64>,
    /// Whether the prompt ends inside its last message, for the model to go on with.
    pub continues: bool,
    /// Whether a summarizer will answer requests for a summary.
    pub summarizes: bool,
    /// An embedder's similarity of each message to the newest, or nothing.
    pub similar: &'a [f32],
}

/// The last prompt with the new messages, and the events that put a note after them.
struct Grown {
    view: View,
    notes: Vec<Event>,
}

/// What a call for a prompt gives.
pub struct Response {
    pub prompt: Prompt,
    /// False if nothing has happened since this prompt was last given.
    pub is_new: bool,
    /// What a summarizer should now work on.
    pub summary_requests: Vec<SummaryRequest>,
}

impl Draft {
    pub fn serve(&mut self, serving: &Serving) -> Result<Response> {
        self.stamp.millis = serving.millis.unwrap_or(self.stamp.millis);
        let (before, forced) = (self.resume()?, self.voids_reasoning());
        self.end_round()?;
        serving.documents.map_or(Ok(()), |documents| self.give_documents(documents))?;
        let is_same = |prompt: &&Prompt| {
            let is_asked_for = serving.id.is_none() || prompt.id() == serving.id;
            !self.context.changed && is_asked_for && prompt.served.request.continues == serving.continues
        };
        if let Some(prompt) = before.as_ref().filter(is_same) {
            return Ok(Response { prompt: prompt.clone(), is_new: false, summary_requests: Vec::new() });
        }

        let asked = self.context.state.asked;
        let view = self.next_view(forced, serving)?;
        let view =
            Arc::new(if serving.continues { view.left_open(&self.context.engine, &self.context.state)? } else { view });
        if serving.summarizes {
            self.ask(self.context.state.start())?;
        }
        // A session's first prompt may be its only one.
        if before.is_some() {
            self.context.index_ahead(self.context.state.served, view.tokens, &view.preamble.limits);
        }
        let reused = before.map_or(0, |before| view.reused(&before.view));
        let request =
            Request { tokens: view.tokens, reused, id: serving.id.map(Into::into), continues: serving.continues };
        let compaction = self.events.iter().find_map(|event| match event {
            Event::Compact(cause, _) => Some(*cause),
            _ => None,
        });
        let event = Event::Serve(request.clone());
        self.context.state.apply(&self.context.engine.rules, &event, self.stamp.millis)?;
        let served = self.context.remember(request, self.stamp.millis, Some(view.clone()), compaction);
        self.events.push(event);

        let summary_requests =
            self.context.state.awaited.iter().filter(|request| request.start >= asked).copied().collect();
        Ok(Response { prompt: Prompt { served, view }, is_new: true, summary_requests })
    }

    /// Returns the last prompt, and makes its view the one to extend unless this draft has built a later one.
    pub(super) fn resume(&mut self) -> Result<Option<Prompt>> {
        let before = self.context.prompt()?;
        if !self.is_ahead {
            self.context.view = before.as_ref().map(|before| before.view.clone());
        }
        Ok(before)
    }

    /// Whether the next prompt has more than about `bytes` of text to encode.
    pub fn has_unserved(&self, bytes: usize) -> bool {
        let state = &self.context.state;
        let first = if self.context.view.is_some() { state.served.max(state.start()) } else { state.start() };
        state.history.since(first).is_ok_and(|news| news.iter().map(|entry| entry.text().len()).sum::<usize>() > bytes)
    }

    /// The preamble of the present state.
    pub(super) fn preamble(&self) -> Result<Arc<Preamble>> {
        let (state, view) = (&self.context.state, self.context.view.as_ref());
        let known = view.filter(|view| view.rewrites == state.rewrites);
        known.map_or_else(|| self.context.engine.preamble(state), |view| Ok(view.preamble.clone()))
    }

    /// The cause of a change to the served messages that voids the signed reasoning after it, if there has been one.
    pub(super) fn voids_reasoning(&self) -> Option<Cause> {
        let state = &self.context.state;
        (self.context.engine.strips_reasoning() && state.served > 0 && !state.in_use).then_some(state.cause)
    }

    pub(super) fn next_view(&mut self, forced: Option<Cause>, serving: &Serving) -> Result<View> {
        let (engine, preamble) = (self.context.engine.clone(), self.preamble()?);
        let (state, limits) = (&self.context.state, preamble.limits);
        let changes = if limits.slots > 0 { self.context.unsaid()? } else { String::new() };
        let is_full = engine.settings.strategy == Strategy::Full;
        let forced = state.stale.or(forced).or(match () {
            () if is_full => None,
            () if engine.exceeds(&changes, limits.slots) => Some(Cause::Slots),
            () if has_too_many_rounds(&engine, state)? => Some(Cause::Rounds),
            () if is_flooded(&engine, state)? => Some(Cause::Budget),
            () => None,
        });
        if let Some(cause) = forced {
            return self.compact(cause, &preamble, serving);
        }

        let target = self.context.note_target()?;
        let recall = |room| {
            target.map_or(Ok(Quotation::default()), |at| self.context.recall(at, room, &limits, serving.similar))
        };
        let quoted = recall(limits.recall)?;
        let frame = target.filter(|_| quoted.tokens > 0).map_or(0, |index| self.context.note_frame(index));
        // A large recall is added only once it is known how much room the prompt leaves.
        let is_large = quoted.tokens > lasting_recall(&limits);
        let (small, mut large) = if is_large { (Quotation::default(), quoted) } else { (quoted, Quotation::default()) };
        let recalled = if small.tokens > 0 { small.tokens + frame } else { 0 };
        let grown = self.grown(target, &changes, small, &limits)?;
        let tokens = grown.view.tokens;
        if is_full && tokens > limits.budget && !grown.view.images.are_too_many() {
            let what = "the messages of the full history".into();
            return Err(Error::Budget { what, needed: tokens, budget: limits.budget });
        }
        if grown.view.images.are_too_many() {
            return self.compact(
                if tokens > limits.budget { Cause::Budget } else { Cause::Images },
                &preamble,
                serving,
            );
        }
        let free = limits.budget.saturating_sub(tokens + frame);
        // An application that set a limit for recall has sized it against the watermarks itself.
        if is_large && free < large.tokens * 7 / 8 && (engine.settings.recall_tokens.is_none() || free < large.tokens) {
            let outcome = Compactor::new(&engine, &preamble, state, Cause::Recall)?.make_room(large.tokens + frame);
            if let Some(outcome) = outcome.ok().filter(|outcome| outcome.view.tokens + limits.room / 20 < tokens) {
                return self.enter(Cause::Recall, outcome, serving);
            }
        }
        if tokens > limits.budget {
            return self.compact(Cause::Budget, &preamble, serving);
        }
        if large.tokens > free {
            large = recall(free)?;
        }
        // What is recalled for this turn would be recalled again after a compaction, so it is no reason for one.
        let passing = state.extras.iter().filter(|extra| !extra.recalled.is_empty()).map(|extra| extra.tokens);
        let lasting = tokens.saturating_sub(recalled + passing.sum::<usize>());
        if !is_full && let Some((cause, outcome)) = self.early(&preamble, lasting, serving)? {
            return self.enter(cause, outcome, serving);
        }
        let with_recall = (large.tokens > 0).then(|| self.grown(target, &changes, large, &limits)).transpose()?;
        self.keep(with_recall.filter(|grown| grown.view.tokens <= limits.budget).unwrap_or(grown))
    }

    /// A compaction of a prompt that still fits, if the provider's cache has expired or the high watermark is passed.
    fn early(
        &mut self,
        preamble: &Arc<Preamble>,
        tokens: usize,
        serving: &Serving,
    ) -> Result<Option<(Cause, Outcome)>> {
        let (engine, limits) = (self.context.engine.clone(), preamble.limits);
        let idle =
            self.context.previous.as_ref().map_or(0, |previous| self.stamp.millis.saturating_sub(previous.millis));
        let is_cold = engine.settings.cache_ttl.is_some_and(|seconds| idle as f64 > seconds * 1000.0);
        // Where a compaction starts only at the budget, a summarizer is asked some turns before, to be ready by then.
        let asks_ahead = serving.summarizes && limits.high == limits.budget && tokens > limits.budget - limits.room / 8;
        if !(is_cold || tokens > limits.high || asks_ahead && self.context.state.asked <= self.context.state.start()) {
            return Ok(None);
        }
        let state = self.context.state.clone();
        // The provider needs the signed reasoning of an open tool loop.
        let in_tool_loop = state.len() > 0 && state.entry(state.len() - 1)?.call.is_some();
        if in_tool_loop && engine.strips_reasoning() && (!is_cold || state.loop_has_reasoning()?) {
            return Ok(None);
        }
        let cause = if is_cold { Cause::Cold } else { Cause::Watermark };
        let is_due = is_cold || tokens > limits.high;
        let compactor =
            Compactor::new(&engine, preamble, &state, cause)?.ahead_by(if is_due { 0 } else { limits.budget - tokens });
        let Some(start) = compactor.worthwhile(tokens)? else { return Ok(None) };
        if !is_cold && serving.summarizes && self.wait_for_summary(start)? || !is_due {
            return Ok(None);
        }
        Ok(Some((cause, compactor.compact(cause)?)).filter(|(_, outcome)| outcome.view.tokens < tokens))
    }

    fn grown(&self, target: Option<usize>, changes: &str, quoted: Quotation, limits: &Limits) -> Result<Grown> {
        let context = &self.context;
        let notes = target.map_or(Ok(Vec::new()), |index| context.note(index, changes, quoted, limits))?;
        let noted = (!notes.is_empty()).then(|| self.state_after(&notes)).transpose()?;
        Ok(Grown {
            view: View::of(&context.engine, noted.as_ref().unwrap_or(&context.state), context.view.as_ref())?,
            notes,
        })
    }

    pub(super) fn state_after(&self, events: &[Event]) -> Result<State> {
        let mut state = self.context.state.clone();
        events.iter().try_for_each(|event| state.apply(&self.context.engine.rules, event, self.stamp.millis))?;
        Ok(state)
    }

    fn keep(&mut self, Grown { mut view, notes }: Grown) -> Result<View> {
        notes.into_iter().try_for_each(|event| self.emit(event))?;
        // A template without a system role had the system prompt alone in a message, which the first turn now joins.
        let turnless = self.context.view.as_ref().filter(|before| !before.has_turns() && self.context.state.in_use);
        if turnless.is_some_and(|before| !view.messages.starts_with(&before.messages)) {
            self.emit(Event::Break(Cause::Instructions))?;
            view.belongs_to(&self.context.state);
        }
        Ok(view)
    }

    fn compact(&mut self, cause: Cause, preamble: &Arc<Preamble>, serving: &Serving) -> Result<View> {
        let (engine, mut state) = (self.context.engine.clone(), self.context.state.clone());
        // With more room than the window was chosen for, the whole history is considered again.
        if cause == Cause::Settings && preamble.limits.room > state.window.room {
            (state.window, state.pinned) = Default::default();
        }
        let outcome = Compactor::new(&engine, preamble, &state, cause)?.compact(cause);
        // What was recalled for the round gives way before any text is cut.
        let is_short = !outcome.as_ref().is_ok_and(|outcome| outcome.window.cap.is_none());
        if is_short && state.extras.iter().any(|extra| !extra.recalled.is_empty()) {
            self.keep_extras(state.extras.iter().filter(|extra| extra.recalled.is_empty()).cloned().collect())?;
            return self.compact(cause, preamble, serving);
        }
        self.enter(cause, outcome?, serving)
    }

    /// Starts the epoch of a compaction, and recalls into the room that is left.
    fn enter(&mut self, cause: Cause, Outcome { window, mut view }: Outcome, serving: &Serving) -> Result<View> {
        self.emit(Event::Compact(cause, window))?;
        view.belongs_to(&self.context.state);
        let (context, limits) = (&self.context, view.preamble.limits);
        let Some(target) = context.note_target()? else { return Ok(view) };
        let room = limits.budget.saturating_sub(view.tokens + context.note_frame(target));
        let notes = context.note(target, "", context.recall(target, room, &limits, serving.similar)?, &limits)?;
        if notes.is_empty() {
            return Ok(view);
        }
        let noted = View::anew(&context.engine, &self.state_after(&notes)?, &view.preamble, Some(&view))?;
        if noted.tokens > limits.budget {
            return Ok(view);
        }
        notes.into_iter().try_for_each(|event| self.emit(event))?;
        Ok(noted)
    }
}
