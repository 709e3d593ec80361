//! The summary layer: a summarizer's newest parts, and the digest for whatever they do not cover.

use super::Compactor;
use super::candidates::Boundaries;
use crate::digest::{Digest, is_bare_reply};
use crate::error::Result;

impl Compactor<'_> {
    fn count(&self, text: &str) -> usize {
        self.engine.count(&self.engine.defused(text))
    }

    /// The digest with the messages that `shape` evicts.
    pub(super) fn digest(&self, shape: Boundaries) -> Result<Digest> {
        let (state, limit) = (self.state, self.limits.summary);
        if limit == 0 {
            return Ok(Digest::default());
        }
        let leaving = state.window.pinned.iter().copied().chain(state.start()..shape.start);
        let passages = leaving.filter(|&index| Some(index) != shape.pinned).map(|i| Ok(state.entry(i)?.passage(i)));
        let mut passages = passages.collect::<Result<Vec<_>>>()?;
        // The question that leaves now would be forgotten by the time that its "no" follows it.
        if !passages.is_empty() && shape.pinned.is_none() && shape.start < state.len() {
            passages.extend(Some(state.entry(shape.start)?.passage(shape.start)).filter(is_bare_reply));
        }
        Ok(state.window.digest.merged(&passages, limit, &|text| self.count(text)))
    }

    /// The layer's text for a window from `start`. `digest` is within the layer's own limit, which `limit` may be below.
    pub(super) fn summary(&self, digest: &Digest, start: usize, limit: usize) -> String {
        let mut left = limit;
        let written = self.state.written.iter().rev().filter(|written| written.request.end <= start);
        let parts: Vec<_> = written
            .map_while(|written| {
                // A quarter stays for the digest, which alone remembers the oldest turns.
                left = left.checked_sub(self.count(&written.text) + 1).filter(|&left| left + 1 >= limit / 4)?;
                Some(written)
            })
            .collect();
        if parts.is_empty() && limit == self.limits.summary {
            return self.engine.defused(&digest.render()).into_owned();
        }
        let uncovered =
            parts.iter().fold(digest.clone(), |rest, part| rest.without(part.request.start..part.request.end));
        let mut rest = uncovered.merged(&[], left.saturating_sub(parts.len()), &|text| self.count(text));
        let mut pieces = Vec::new();
        for part in parts.iter().rev() {
            pieces.extend([rest.without(part.request.start..usize::MAX).render(), part.text.to_string()]);
            rest = rest.without(0..part.request.start);
        }
        pieces.push(rest.render());
        pieces.retain(|piece| !piece.is_empty());
        self.engine.defused(&pieces.join("\n")).into_owned()
    }
}
