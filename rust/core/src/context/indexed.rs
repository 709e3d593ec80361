//! Recall's index of a history, which the contexts of one session share.
//!
//! A draft may index messages and then be dropped, and other messages may take their places. So the index remembers its
//! newest message, and begins again for a history that does not have that very one.

use std::sync::Arc;

use parking_lot::MutexGuard;

use super::{Context, Served};
use crate::error::Result;
use crate::message::{Message, Role};
use crate::recall::Index;
use crate::settings::Limits;
use crate::state::{Entry, State};

/// The index catches up by this many times a turn's bytes, so it is complete before the last third of the budget fills.
const CATCHES_UP: usize = 4;
/// A request of more bytes is indexed by its own turn, and not by the next.
const LARGE_REQUEST: usize = 16 << 10;
/// With more messages than this to index, or tokens to encode, a prompt takes milliseconds.
const COLD_MESSAGES: usize = 256;
const COLD_TOKENS: usize = 16_000;

#[derive(Clone, Default)]
pub(super) struct Indexed {
    index: Index,
    /// The newest message that can be told from an equal one, with its place.
    newest: Option<(usize, Message)>,
}

impl Indexed {
    /// How many messages it covers.
    pub fn len(&self) -> usize {
        self.index.len()
    }

    /// The index of the first `end` messages of `state`.
    pub fn up_to(&mut self, state: &State, end: usize) -> Result<&mut Index> {
        if !self.leads_to(state, end)? {
            *self = Self::default();
        }
        let news = (self.len()..end).zip(state.history.range(self.len()..end)?);
        for (place, entry) in news.clone() {
            let mut passage = entry.passage(place);
            if place < state.lead.len() {
                passage.text = "".into();
            }
            self.index.push(&passage);
        }
        if let Some((place, entry)) = news.rev().find(|(_, entry)| entry.message.is_clone_of(&entry.message)) {
            self.newest = Some((place, entry.message.clone()));
        }
        Ok(&mut self.index)
    }

    /// Whether all that it covers is among the first `end` messages of `state`.
    fn leads_to(&self, state: &State, end: usize) -> Result<bool> {
        match &self.newest {
            _ if self.len() > end => Ok(false),
            Some((place, newest)) => Ok(state.history.get(*place)?.message.is_clone_of(newest)),
            None => Ok(true),
        }
    }
}

impl Context {
    /// Indexes some of the history once recall will soon need it, so that no short turn pays for earlier ones.
    ///
    /// This turn has brought the messages from `first` on, and its prompt has `tokens`.
    pub(super) fn index_ahead(&self, first: usize, tokens: usize, limits: &Limits) {
        let state = &self.state;
        let is_near = state.window.kept > 0 || tokens > limits.budget / 3 * 2;
        let Some(mut index) = (is_near && limits.recall > 0).then(|| self.index.try_lock()).flatten() else { return };
        let bytes = |entry: &Entry| entry.text().len();
        let (Ok(news), Ok(unindexed)) = (state.history.since(first), state.history.since(index.len())) else { return };
        // This turn's query is left out, since the draft may be made again and a query must not find itself. After a
        // large request that would cost a new index, which is rarer than the slow turn that it spares.
        let is_large = |last: &Entry| last.is_request() && bytes(last) > LARGE_REQUEST;
        let reply = || news.iter().rposition(|entry| entry.message.role == Role::Assistant);
        let query = news.iter().rposition(Entry::is_request).or_else(reply).unwrap_or(0);
        let left_out = if news.last().is_some_and(is_large) { 0 } else { news.len() - query };
        let mut allowed = CATCHES_UP * news.iter().map(bytes).sum::<usize>();
        let affordable = unindexed[..unindexed.len().saturating_sub(left_out)].iter().take_while(|entry| {
            let has_some = allowed > 0;
            allowed = allowed.saturating_sub(bytes(entry));
            has_some
        });
        let end = index.len() + affordable.count();
        // A failure comes again when recall needs the index, and is reported then.
        drop(index.up_to(state, end));
    }

    /// Whether the next prompt would first have to make up for much that this process has not seen.
    pub fn is_cold(&self) -> bool {
        let lacks_view = |served: &Arc<Served>| self.view.is_none() && served.request.tokens > COLD_TOKENS;
        let lacks_index = |index: MutexGuard<Indexed>| index.len() + COLD_MESSAGES < self.indexable();
        self.previous.as_ref().is_some_and(|served| lacks_view(served) && served.view.get().is_none())
            || self.indexable() > COLD_MESSAGES && self.index.try_lock().is_some_and(lacks_index)
    }

    /// Does that work now, for a caller that can do it on another thread.
    pub fn warm_up(&self) -> Result<()> {
        self.prompt()?;
        let index = self.index.try_lock().filter(|index| index.len() < self.indexable());
        index.map_or(Ok(()), |mut index| index.up_to(&self.state, self.indexable()).map(drop))
    }

    /// How many messages the next recall is sure to want in the index, if they are at hand.
    fn indexable(&self) -> usize {
        let (state, settings) = (&self.state, &self.engine.settings);
        let recalls = state.window.start > 0 && settings.limits(0).recall > 0 && state.history.skipped() == 0;
        if recalls { state.served.saturating_sub(1) } else { 0 }
    }
}
