//! Asks a summarizer for work, and commits its answers. A prompt never waits for one.

use super::{Context, Draft};
use crate::digest::{Verdict, guard};
use crate::error::Result;
use crate::slots::Change;
use crate::state::Event;
use crate::state::SummaryRequest;

/// What became of a summarizer's answer.
pub enum Summarized {
    Accepted {
        repairs: usize,
    },
    Empty,
    Oversized,
    Failed,
    /// Its range was reset or rewound, or another worker answered first.
    Stale,
}

impl Context {
    /// The summary so far, and the tokens that a new part should stay within.
    pub fn summary_brief(&self) -> Result<(&str, usize)> {
        Ok((&self.state.window.summary, self.engine.preamble(&self.state)?.limits.summary / 2))
    }
}

impl Draft {
    /// `text` is nothing if the summarizer failed.
    pub fn summarized(&mut self, plan: SummaryRequest, text: Option<&str>) -> Result<Summarized> {
        let (engine, state) = (&self.context.engine, &self.context.state);
        if !state.awaited.contains(&plan) {
            return Ok(Summarized::Stale);
        }
        let judge = |text: &str| -> Result<Verdict> {
            let entries = state.history.range(plan.start..plan.end)?;
            let turns: Vec<_> = (plan.start..).zip(entries).map(|(index, entry)| entry.passage(index)).collect();
            let (_, asked) = self.context.summary_brief()?;
            // A value that was settled at another time is not what these turns are about, even if they have the word.
            let is_of_these = |change: &&Change| turns.iter().any(|passage| passage.turn == change.turn);
            let settled: Vec<_> = state.slots.entries().filter(is_of_these).collect();
            let mut facts = state.slots.facts();
            facts.retain(|(value, _)| settled.iter().any(|change| change.value == *value));
            Ok(guard(&engine.redactor.apply(text), &turns, &[], &facts, asked, &|text| engine.count(text)))
        };
        let (text, outcome) = match text.map(judge).transpose()? {
            Some(Verdict::Accepted { text, repairs, .. }) => (Some(text.into()), Summarized::Accepted { repairs }),
            Some(Verdict::Empty) => (None, Summarized::Empty),
            Some(Verdict::Oversized) => (None, Summarized::Oversized),
            None => (None, Summarized::Failed),
        };
        self.emit(Event::Summary(plan, text))?;
        Ok(outcome)
    }

    /// Plans a summary of whatever before message `end` no summarizer has been given.
    pub(super) fn ask(&mut self, end: usize) -> Result<()> {
        let start = self.context.state.asked.max(self.context.state.lead.len());
        if start < end && self.preamble()?.limits.summary > 0 {
            self.context.state.history.range(start..end)?;
            self.emit(Event::SummaryRequest(SummaryRequest { id: self.stamp.nonce, start, end }))?;
        }
        Ok(())
    }

    /// Whether a compaction that would evict up to `start` should wait. If nobody is asked yet, this asks.
    pub(super) fn wait_for_summary(&mut self, start: usize) -> Result<bool> {
        if self.context.state.asked <= self.context.state.start() && start > self.context.state.start() {
            self.ask(start)?;
        }
        let state = &self.context.state;
        Ok(state.awaited.iter().any(|plan| plan.end > state.start()))
    }
}
