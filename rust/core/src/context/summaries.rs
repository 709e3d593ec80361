//! Asks a summarizer for work, and commits its answers. A prompt never waits for one.

use super::{Context, Draft};
use crate::compaction::Pins;
use crate::digest::{Verdict, guard};
use crate::error::Result;
use crate::message::{Message, call_arguments, paragraphs};
use crate::prompt::{cut, markers};
use crate::settings::Limits;
use crate::slots::Change;
use crate::state::Event;
use crate::state::SummaryRequest;

/// One call of a summarizer is given at most about so many bytes of text, and no single text that is longer than this.
const CALL_BYTES: usize = 48_000;
const TEXT_BYTES: usize = 12_000;
/// The most calls for one compaction. The built-in summary stands in for what is older.
const MOST_CALLS: usize = 16;
/// No summary is asked to be shorter than this, unless the limit of all is.
const LEAST_TOKENS: usize = 64;

/// What became of a summarizer's answer.
pub enum Summarized {
    Accepted {
        /// The clauses that the guard put back, and the sentences that it took out.
        repairs: usize,
        dropped: usize,
    },
    Empty,
    Oversized,
    Failed,
    /// Its range was reset or rewound, or another worker answered first.
    Stale,
}

/// What a summarizer is given for one request.
pub struct Brief {
    /// The messages to summarize. A very long text has lost its middle.
    pub turns: Vec<Message>,
    /// What an agent was asked to do, or nothing.
    pub task: String,
    pub tokens: usize,
}

impl Context {
    pub fn summary(&self) -> String {
        self.state.window.summary()
    }

    pub fn brief(&self, request: SummaryRequest) -> Result<Brief> {
        let (engine, state) = (&self.engine, &self.state);
        let limits = engine.preamble(state)?.limits;
        let mut turns = self.messages(request.start..request.end)?;
        turns.iter_mut().for_each(|message| cut(message, TEXT_BYTES));
        let requests = Pins::choose(engine, state, &limits)?.requests;
        let texts = requests.iter().map(|&index| Ok(state.entry(index)?.text())).collect::<Result<Vec<_>>>()?;
        let task = paragraphs(texts.iter().map(|text| &**text));
        let tokens = if request.tokens > 0 { request.tokens } else { self.summary_size(&limits) };
        Ok(Brief { turns, task: markers::cut(&task, TEXT_BYTES).unwrap_or(task), tokens })
    }

    /// The tokens that a summarizer is asked to write for the turns of one compaction.
    fn summary_size(&self, limits: &Limits) -> usize {
        if self.engine.settings.summary_tokens.is_some() { limits.summary / 2 } else { limits.room / 10 }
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
            let Brief { task, tokens: asked, .. } = self.context.brief(plan)?;
            // A value that was settled at another time is not what these turns are about, even if they have the word.
            let is_of_these = |change: &&Change| turns.iter().any(|passage| passage.turn == change.turn);
            let settled: Vec<_> = state.slots.entries().filter(is_of_these).collect();
            let mut facts = state.slots.facts();
            facts.retain(|(value, _)| settled.iter().any(|change| change.value == *value));
            Ok(guard(&engine.redactor.apply(text), &turns, &[&task, &state.window.summary()], &facts, asked, &|text| {
                engine.count(text)
            }))
        };
        let (text, outcome) = match text.map(judge).transpose()? {
            Some(Verdict::Accepted { text, repairs, dropped }) => {
                (Some(text.into()), Summarized::Accepted { repairs, dropped })
            }
            Some(Verdict::Empty) => (None, Summarized::Empty),
            Some(Verdict::Oversized) => (None, Summarized::Oversized),
            None => (None, Summarized::Failed),
        };
        self.emit(Event::Summary(plan, text))?;
        Ok(outcome)
    }

    /// Asks for a summary of whatever before message `end` no summarizer has been given, in calls of bounded size.
    pub(super) fn ask(&mut self, end: usize) -> Result<()> {
        let (state, limits) = (&self.context.state, self.preamble()?.limits);
        let start = state.asked.max(state.lead.len());
        if start >= end || limits.summary == 0 {
            return Ok(());
        }
        // The ends of the calls, from the newest back.
        let (mut ends, mut bytes) = (vec![end], 0);
        for (index, entry) in (start..end).zip(state.history.range(start..end)?).rev() {
            let calls = entry.message.calls().iter().map(|call| call_arguments(call).len());
            let own: usize = calls.chain([entry.message.text().len()]).map(|len| len.min(TEXT_BYTES) + 32).sum();
            if bytes > 0 && bytes + own > CALL_BYTES {
                ends.push(index + 1);
                bytes = 0;
            }
            bytes += own;
            if ends.len() > MOST_CALLS {
                break;
            }
        }
        ends.extend((ends.len() <= MOST_CALLS).then_some(start));
        let all = self.context.summary_size(&limits);
        let tokens = (all / (ends.len() - 1)).max(LEAST_TOKENS.min(all)).max(1);
        for pair in ends.windows(2).rev() {
            self.emit(Event::SummaryRequest(SummaryRequest {
                id: self.stamp.nonce,
                start: pair[1],
                end: pair[0],
                tokens,
            }))?;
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
