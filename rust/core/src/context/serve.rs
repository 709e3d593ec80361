//! Makes the next prompt: extends the last one, or compacts when that would be too large.

use std::sync::Arc;

use super::{Draft, Prompt};
use crate::compaction::{Compactor, Outcome};
use crate::error::{Error, Result};
use crate::message::Role;
use crate::prompt::{Preamble, View};
use crate::settings::Strategy;
use crate::state::Event;
use crate::state::{Cause, Note, Request, SummaryRequest, Usage};

/// About what a note's tags and title take.
const NOTE_FRAME: usize = 24;

#[derive(Default)]
pub struct Serving<'a> {
    /// The caller's own id for the request.
    pub id: Option<&'a str>,
    /// Whether a summarizer will answer plans.
    pub summarizes: bool,
    /// An embedder's similarity of each message to the newest, or nothing.
    pub similar: &'a [f32],
}

/// The last prompt with the new messages and their note.
struct Grown {
    view: View,
    note: Option<Note>,
}

/// What a call for a prompt gives.
pub struct Response {
    pub prompt: Prompt,
    /// False if nothing has happened since this prompt was last given.
    pub is_new: bool,
    /// What a summarizer should now work on.
    pub summary_request: Option<SummaryRequest>,
}

impl Draft {
    pub fn serve(&mut self, serving: &Serving) -> Result<Response> {
        let before = self.context.prompt()?;
        let is_same = |prompt: &&Prompt| !self.context.changed && (serving.id.is_none() || prompt.id() == serving.id);
        if let Some(prompt) = before.as_ref().filter(is_same) {
            return Ok(Response { prompt: prompt.clone(), is_new: false, summary_request: None });
        }
        self.context.view = before.as_ref().map(|before| before.view.clone());

        let asked = self.context.state.asked;
        let view = Arc::new(self.next_view(serving)?);
        if serving.summarizes {
            self.ask(self.context.state.start())?;
        }
        let reused = before.map_or(0, |before| view.reused(&before.view));
        let request = Request { tokens: view.tokens, reused, id: serving.id.map(Into::into) };
        let compaction = self.events.iter().find_map(|event| match event {
            Event::Compact(cause, _) => Some(*cause),
            _ => None,
        });
        let event = Event::Serve(request.clone());
        self.context.state.apply(&event, self.stamp.millis)?;
        let served = self.context.remember(request, self.stamp.millis, Some(view.clone()), compaction);
        self.events.push(event);

        let state = &self.context.state;
        let summary_request = state.awaited.last().filter(|_| state.asked != asked).copied();
        Ok(Response { prompt: Prompt { served, view }, is_new: true, summary_request })
    }

    /// Whether the next prompt has more than about `bytes` of text to encode.
    pub fn has_unserved(&self, bytes: usize) -> bool {
        let state = &self.context.state;
        let first = if self.context.view.is_some() { state.served.max(state.start()) } else { state.start() };
        state.history.since(first).is_ok_and(|news| news.iter().map(|entry| entry.text().len()).sum::<usize>() > bytes)
    }

    /// Takes the input tokens that the provider reported for a prompt as the measure of later estimates.
    pub fn calibrate(&mut self, prompt: &Prompt, reported: usize) -> Result<()> {
        let view = &prompt.view;
        if reported == 0 || view.is_exact() {
            return Ok(());
        }
        self.emit(Event::Usage(Usage { estimate: view.estimate, reported, epoch: prompt.epoch() }))
    }

    /// The preamble of the present state.
    pub(super) fn preamble(&self) -> Result<Arc<Preamble>> {
        let (state, view) = (&self.context.state, self.context.view.as_ref());
        let known = view.filter(|view| view.epoch == state.epoch && state.in_use);
        known.map_or_else(|| self.context.engine.preamble(state), |view| Ok(view.preamble.clone()))
    }

    fn next_view(&mut self, serving: &Serving) -> Result<View> {
        let (engine, preamble) = (self.context.engine.clone(), self.preamble()?);
        let (state, limits) = (self.context.state.clone(), preamble.limits);
        let compactor = Compactor::new(&engine, &preamble, &state);
        let changes = if limits.slots > 0 { self.context.unsaid()? } else { String::new() };
        let is_full = engine.settings.strategy == Strategy::Full;

        let forced = state.stale.or(match () {
            // Signed reasoning is void once anything before it has changed.
            () if engine.strips_reasoning() && state.served > 0 && !state.in_use => Some(state.cause),
            () if is_full => None,
            () if engine.exceeds(&changes, limits.slots) => Some(Cause::Slots),
            () if compactor.has_too_many_rounds()? => Some(Cause::Rounds),
            () if compactor.is_flooded()? => Some(Cause::Budget),
            () => None,
        });
        if let Some(cause) = forced {
            return self.enter(cause, compactor.compact(cause)?, serving);
        }

        let grown = self.grown(&changes, limits.recall, serving)?;
        let tokens = grown.view.tokens;
        if tokens > limits.budget {
            if is_full {
                return Err(Error::Budget {
                    what: "the messages of the full history",
                    needed: tokens,
                    budget: limits.budget,
                });
            }
            return self.enter(Cause::Budget, compactor.compact(Cause::Budget)?, serving);
        }
        // What is recalled for this turn would be recalled again after a compaction, so it is no reason for one.
        let recalled =
            || grown.note.iter().filter(|note| !note.recalled.is_empty()).map(|note| engine.count(&note.text));
        if !is_full
            && tokens > limits.high
            && tokens - recalled().sum::<usize>().min(tokens) > limits.high
            && let Some(outcome) = self.early(&compactor, tokens, serving)?
        {
            return self.enter(Cause::Watermark, outcome, serving);
        }
        self.keep(grown)
    }

    /// A compaction within the budget, unless it is better put off.
    fn early(&mut self, compactor: &Compactor, tokens: usize, serving: &Serving) -> Result<Option<Outcome>> {
        let (engine, state) = (&self.context.engine, &self.context.state);
        let in_tool_round = state.len() > 0 && state.entry(state.len() - 1)?.message.role == Role::Tool;
        if in_tool_round && engine.strips_reasoning() {
            return Ok(None);
        }
        let Some(start) = compactor.worthwhile(tokens)? else { return Ok(None) };
        if serving.summarizes && self.wait_for_summary(start)? {
            return Ok(None);
        }
        Ok(Some(compactor.compact(Cause::Watermark)?).filter(|outcome| outcome.view.tokens < tokens))
    }

    fn grown(&self, changes: &str, room: usize, serving: &Serving) -> Result<Grown> {
        let context = &self.context;
        let note =
            context.note_target()?.map(|index| context.note(index, changes, room, serving.similar)).transpose()?;
        let (note, before) = (note.flatten(), context.view.as_deref());
        let view = match &note {
            Some(note) => {
                let mut state = context.state.clone();
                state.notes.push(note.clone());
                View::of(&context.engine, &state, before)
            }
            None => View::of(&context.engine, &context.state, before),
        };
        Ok(Grown { view: view?, note })
    }

    fn keep(&mut self, Grown { mut view, note }: Grown) -> Result<View> {
        if let Some(note) = note {
            self.emit(Event::Note(note))?;
        }
        // A template without a system role had the system prompt alone in a message, which the first turn now joins.
        let turnless = self.context.view.as_ref().filter(|before| !before.has_turns() && self.context.state.in_use);
        if turnless.is_some_and(|before| !view.messages.starts_with(&before.messages)) {
            self.emit(Event::Break(Cause::Instructions))?;
            view.epoch = self.context.state.epoch;
        }
        Ok(view)
    }

    /// Starts the epoch of a compaction, and recalls into what room is left.
    fn enter(&mut self, cause: Cause, Outcome { window, view }: Outcome, serving: &Serving) -> Result<View> {
        self.emit(Event::Compact(cause, window))?;
        let (context, limits) = (&self.context, view.preamble.limits);
        let room = limits.recall.min(limits.budget.saturating_sub(view.tokens + NOTE_FRAME));
        let note = context.note_target()?.map(|index| context.note(index, "", room, serving.similar)).transpose()?;
        let Some(note) = note.flatten() else { return Ok(view) };
        let mut state = context.state.clone();
        state.notes.push(note.clone());
        let noted = View::anew(&context.engine, &state, &view.preamble, Some(&view))?;
        if noted.tokens > limits.budget {
            return Ok(view);
        }
        self.emit(Event::Note(note))?;
        Ok(noted)
    }
}
