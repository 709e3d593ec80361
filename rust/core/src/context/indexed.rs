//! Recall's index of a history, which the contexts of one session share.
//!
//! A history may be edited or branch, and a draft may index messages and then be dropped. So the index remembers which
//! messages it has, and before each use gives up those that the history does not.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::{Context, Served};
use crate::error::Result;
use crate::recall::Index;
use crate::settings::Limits;
use crate::state::{Entry, State, TrimmedList};

/// The index catches up by this many times a turn's bytes, so it is complete before the last third of the budget fills.
const CATCHES_UP: usize = 4;
/// With more messages than this to index, or tokens to encode, a prompt takes milliseconds.
const COLD_MESSAGES: usize = 256;
const COLD_TOKENS: usize = 16_000;

#[derive(Clone, Default)]
pub(super) struct Indexed {
    index: Index,
    /// A history that begins with the messages of the index.
    history: TrimmedList<Entry>,
}

impl Indexed {
    /// How many messages it covers.
    pub fn len(&self) -> usize {
        self.index.len()
    }

    /// The index of the first `end` messages of `state`.
    pub fn up_to(&mut self, state: &State, end: usize) -> Result<&mut Index> {
        self.keep_shared(state, end);
        for (place, entry) in (self.len()..end).zip(state.history.range(self.len()..end)?) {
            let mut passage = entry.passage(place);
            if place < state.lead.len() {
                passage.text = "".into();
            }
            self.index.push(&passage);
        }
        Ok(&mut self.index)
    }

    /// Keeps only what it has in common with the first `end` messages of `state`.
    fn keep_shared(&mut self, state: &State, end: usize) {
        let own = &self.history.at_hand()[..self.len().min(end)];
        let other = state.history.since(0).unwrap_or_default();
        let is_same = |(own, other): &(&Entry, &Entry)| {
            let (own, other) = (own.passage(0), other.passage(0));
            (own.speaker, own.name, own.text) == (other.speaker, other.name, other.text)
        };
        // A history that has only grown is mostly in the same buffer.
        let shared = match own.as_ptr() == other.as_ptr() {
            true => own.len().min(other.len()),
            false => own.iter().zip(other).take_while(is_same).count(),
        };
        self.index.truncate(shared);
        self.history = state.history.clone();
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
        index.keep_shared(state, state.len());
        let bytes = |entry: &Entry| entry.text().len();
        let (Ok(news), Ok(unindexed)) = (state.history.since(first), state.history.since(index.len())) else { return };
        let mut allowed = CATCHES_UP * news.iter().map(bytes).sum::<usize>();
        let affordable = unindexed.iter().take_while(|entry| {
            let has_some = allowed > 0;
            allowed = allowed.saturating_sub(bytes(entry));
            has_some
        });
        let end = index.len() + affordable.count();
        // A failure comes again when recall needs the index, and is reported then.
        drop(index.up_to(state, end));
    }

    /// A copy of the index, for a context that will go another way from here.
    pub(super) fn copy_of_index(&self) -> Arc<Mutex<Indexed>> {
        Arc::new(self.index.try_lock().map(|index| index.clone()).unwrap_or_default().into())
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
