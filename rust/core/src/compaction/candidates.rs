//! Where a window may start, and about how large the prompt then is.
//!
//! Messages are counted from the newest back and only as far as needed, so a long history costs no more than a short.

use std::cell::RefCell;

use super::Compactor;
use crate::error::Result;
use crate::message::{REASONING_FIELDS, Role, call_arguments};
use crate::prompt::{is_masked, markers};
use crate::settings::Strategy;
use crate::state::Entry;

/// About what a template adds to a message, and to a call. A wrong guess costs one more attempt.
const MESSAGE_FRAME: usize = 5;
const CALL_FRAME: usize = 20;
const MASK: usize = 10;
const BLOCK_FRAME: usize = 20;
/// A round with more steps than this is a tool loop.
const LOOP_STEPS: usize = 3;

#[derive(Clone, Copy)]
pub struct Boundaries {
    pub start: usize,
    pub pinned: Option<usize>,
    pub masked: usize,
}

/// The tokens of each message that has been counted, newest first.
#[derive(Default)]
pub struct Costs(RefCell<Vec<Option<usize>>>);

pub struct Candidates {
    /// Where the window may start, oldest first, each with the request that it would have to pin.
    starts: Vec<(usize, Option<usize>)>,
    /// The latest start that is chosen freely, and the latest of all.
    pub floor: usize,
    pub last: usize,
    masked: usize,
    /// The prompt without turns and summary, and the present summary.
    overhead: usize,
    summary: usize,
}

impl Compactor<'_> {
    pub fn has_too_many_rounds(&self) -> Result<bool> {
        let (state, Some(most)) = (self.state, self.engine.settings.max_rounds) else { return Ok(false) };
        let first = state.window.pinned.first().copied().unwrap_or(state.start());
        Ok(first < state.len() && state.turn.saturating_sub(state.entry(first)?.turn.max(1)) >= most)
    }

    /// Whether the new messages are so far past the budget that rendering them all would be wasted.
    pub fn is_flooded(&self) -> Result<bool> {
        let (first, flood) = (self.state.served.max(self.state.start()), self.limits.budget.saturating_mul(2));
        let texts = || Ok(self.state.history.since(first)?.iter().rev().map(Entry::text));
        if texts()?.map(|text| text.len()).sum::<usize>() <= flood.saturating_mul(4) {
            return Ok(false);
        }
        let mut tokens = 0;
        Ok(texts()?.any(|text| {
            tokens += self.engine.count_up_to(&text, flood);
            tokens > flood
        }))
    }

    fn cost(&self, index: usize, masked: usize) -> Result<usize> {
        let entry = self.state.entry(index)?;
        if index < masked && is_masked(entry) {
            return Ok(MESSAGE_FRAME + MASK);
        }
        let (mut known, place) = (self.costs.0.borrow_mut(), self.state.len() - 1 - index);
        if known.len() <= place {
            known.resize(place + 1, None);
        }
        Ok(*known[place].get_or_insert_with(|| {
            let (engine, message) = (self.engine, &entry.message);
            let count = |text: &str| engine.count_up_to(text, self.limits.budget);
            let calls: usize = message.calls().iter().map(|call| CALL_FRAME + count(&call_arguments(call))).sum();
            let reasoning = REASONING_FIELDS.iter().find_map(|name| message.field(name)?.as_str());
            let reasoning = reasoning.filter(|_| entry.turn == self.state.turn && !engine.strips_reasoning());
            let media = engine.model.media(message, engine.settings.media_tokens).unwrap_or(0).min(self.limits.budget);
            MESSAGE_FRAME + count(&entry.text()) + calls + reasoning.map_or(0, count) + media
        }))
    }

    pub(super) fn plan(&self, slots: &str) -> Result<Candidates> {
        let (state, first) = (self.state, self.state.start());
        let mut request = state.window.pinned.last().copied();
        let mut steps = vec![(first, request)];
        for (index, entry) in (first..).zip(state.history.since(first)?) {
            let opens_round = entry.message.role == Role::User;
            if index > first && entry.call.is_none() {
                steps.push((index, request.filter(|_| !opens_round)));
            }
            request = if opens_round { Some(index) } else { request };
        }
        let opens_round = |&(index, _): &(usize, Option<usize>)| {
            index == first || state.entry(index).is_ok_and(|entry| entry.message.role == Role::User)
        };
        let rounds: Vec<usize> = steps.iter().filter(|step| opens_round(step)).map(|&(index, _)| index).collect();
        let from_end = |list: &[usize], back: usize| list[list.len().saturating_sub(back)];
        let indices: Vec<usize> = steps.iter().map(|&(index, _)| index).collect();
        let (two_rounds, one_round, two_steps) = (from_end(&rounds, 2), from_end(&rounds, 1), from_end(&indices, 2));
        let in_loop = indices.iter().filter(|&&index| index >= one_round).count() > LOOP_STEPS;
        steps.retain(|step| step.0 >= two_rounds || opens_round(step));

        let overhead = self.preamble.tokens + self.engine.count(slots) + if slots.is_empty() { 0 } else { BLOCK_FRAME };
        let summary = self.engine.count(&markers::memory("", &state.window.summary));
        let masks = self.engine.settings.strategy == Strategy::Layered;
        let mask_to = |index: usize| if masks { index.max(state.window.masked) } else { 0 };
        let last = from_end(&indices, 1);
        let mut plan =
            Candidates { starts: steps, floor: two_rounds, last, masked: mask_to(two_rounds), overhead, summary };
        if plan.estimate(self, plan.shape(two_rounds))? > self.middle() {
            plan.masked = mask_to(two_steps);
            if in_loop && plan.estimate(self, plan.shape(two_rounds))? > self.limits.low {
                plan.floor = two_steps;
                plan.starts.retain(|&(index, _)| index >= one_round);
            }
        }
        if let Some(most) =
            self.engine.settings.max_rounds.filter(|_| self.has_too_many_rounds().is_ok_and(|over| over))
        {
            let keep = ((f64::from(most) * self.engine.settings.low_watermark) as u32).max(most.min(2));
            let oldest = from_end(&rounds, keep as usize);
            plan.starts.retain(|&(index, _)| index >= oldest);
            plan.floor = plan.floor.max(oldest);
        }
        Ok(plan)
    }
}

impl Candidates {
    /// The shape of the first start at or after `start`.
    pub fn shape(&self, start: usize) -> Boundaries {
        let place = self.starts.partition_point(|&(index, _)| index < start).min(self.starts.len() - 1);
        let (start, pinned) = self.starts[place];
        Boundaries { start, pinned, masked: self.masked }
    }

    /// The estimate, or just some number above the budget if it is far above.
    pub fn estimate(&self, compactor: &Compactor, shape: Boundaries) -> Result<usize> {
        let mut tokens = self.apart_from_turns(compactor, shape)?;
        for index in (shape.start..compactor.state.len()).rev() {
            tokens += compactor.cost(index, shape.masked)?;
            if tokens > compactor.limits.budget {
                break;
            }
        }
        Ok(tokens)
    }

    fn apart_from_turns(&self, compactor: &Compactor, shape: Boundaries) -> Result<usize> {
        let evicts = shape.start > compactor.state.start() && compactor.limits.summary > 0;
        let summary = if evicts { compactor.limits.summary + BLOCK_FRAME } else { self.summary };
        Ok(self.overhead + summary + shape.pinned.map_or(Ok(0), |index| compactor.cost(index, 0))?)
    }

    /// The largest window of at most `target` tokens, or else the one that starts at `latest`.
    pub fn within(&self, compactor: &Compactor, target: usize, latest: usize) -> Result<Boundaries> {
        let (mut best, mut turns, mut counted) = (self.shape(latest), 0, compactor.state.len());
        for &(start, pinned) in self.starts.iter().rev() {
            while counted > start && self.overhead + turns <= target {
                counted -= 1;
                turns += compactor.cost(counted, self.masked)?;
            }
            if self.overhead + turns > target {
                break;
            }
            let shape = Boundaries { start, pinned, masked: self.masked };
            if start <= latest && turns + self.apart_from_turns(compactor, shape)? <= target {
                best = shape;
            }
        }
        Ok(best)
    }

    /// A later shape that has about `excess` tokens less, but none past `latest`.
    pub fn after(&self, compactor: &Compactor, shape: Boundaries, excess: usize, latest: usize) -> Result<Boundaries> {
        let (mut start, mut freed) = (shape.start, 0);
        while start < latest && freed < excess {
            freed += compactor.cost(start, shape.masked)?;
            start += 1;
        }
        Ok(self.shape(start))
    }

    /// An earlier shape that adds about `room` tokens, or else the next earlier one if its bare text has no more.
    pub fn before(&self, compactor: &Compactor, shape: Boundaries, room: usize) -> Result<Option<Boundaries>> {
        let (mut found, mut counted, mut tokens, mut frames) = (None, shape.start, 0, 0);
        for &(start, _) in self.starts.iter().rev().filter(|&&(start, _)| start < shape.start) {
            for index in start..counted {
                tokens += compactor.cost(index, shape.masked)?;
                frames += MESSAGE_FRAME + CALL_FRAME * compactor.state.entry(index)?.message.calls().len();
            }
            if tokens > room + if found.is_none() { frames } else { 0 } {
                break;
            }
            (found, counted) = (Some(self.shape(start)), start);
        }
        Ok(found)
    }

    /// The shape that evicts just what a summarizer was given, if that frees nearly as much as `shape`.
    pub fn at_summary_end(&self, compactor: &Compactor, shape: Boundaries) -> Result<Option<Boundaries>> {
        let (asked, other) = (compactor.state.asked, self.shape(compactor.state.asked));
        let is_possible = other.start == asked && asked > compactor.state.start() && asked < shape.start;
        Ok((is_possible && self.estimate(compactor, other)? <= compactor.middle()).then_some(other))
    }
}
