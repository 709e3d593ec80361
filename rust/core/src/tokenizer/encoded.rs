//! A text with its ids, which encodes again only from the last safe cut before a change.
//!
//! The text would take as much memory as the ids, so as far as they were seen to spell it only its end is kept.

use std::borrow::Cow;

use super::Tokenizer;
use crate::error::{Error, Result};
use shared_vec::SharedVec;

/// The bytes at the end that stay, because the next turn looks at them.
const KEPT: usize = 512;

#[derive(Clone, Copy, Default, PartialEq)]
struct Cut {
    byte: usize,
    token: usize,
    /// The cut holds while the text up to here does.
    proof: usize,
}

#[derive(Clone, Default)]
pub struct Encoded {
    pub ids: SharedVec<u32>,
    cuts: SharedVec<Cut>,
    /// The text from `base` on.
    end: SharedVec<u8>,
    base: Cut,
}

impl Encoded {
    fn len(&self) -> usize {
        self.base.byte + self.end.len()
    }

    /// The last `bytes` of the text, or all of it if it has fewer.
    pub fn ending(&self, tokenizer: &Tokenizer, bytes: usize) -> Cow<'_, [u8]> {
        let (start, spellings) = (self.len().saturating_sub(bytes), tokenizer.spellings.as_ref());
        let Some(spellings) = spellings.filter(|_| start < self.base.byte) else {
            return self.end[start - self.base.byte..].into();
        };
        let from = self.cut_before(start);
        let mut text = Vec::with_capacity(self.len() - from.byte);
        self.ids[from.token..self.base.token].iter().for_each(|&id| text.extend_from_slice(spellings.of(id)));
        text.extend_from_slice(&self.end);
        text.drain(..start - from.byte);
        text.into()
    }

    /// Replaces the last `dropped` bytes of the text with `tail`.
    pub fn rewrite(&mut self, tokenizer: &Tokenizer, dropped: usize, tail: &[u8]) -> Result<()> {
        let start = self.len() - dropped;
        let holding = self.cuts.partition_point(|cut| cut.proof <= start);
        let from = self.cuts[..holding].last().copied().unwrap_or_default();
        let old = self.ending(tokenizer, self.len() - from.byte);
        let text = match &old[..start - from.byte] {
            [] => Cow::Borrowed(tail),
            kept => [kept, tail].concat().into(),
        };
        self.cuts.truncate(holding);

        // One cut near the end, and more at growing distances: a change at any depth then costs about its depth.
        let mut places = Vec::new();
        let (mut end, mut step) = (text.len(), 256);
        while let Some(place) = tokenizer.cuts.last(&text, 0..end) {
            end = place.start.saturating_sub(step);
            step *= 4;
            places.push(place);
        }

        let (mut ids, mut done) = (Vec::with_capacity(text.len() / 2), 0);
        for place in places.into_iter().rev() {
            tokenizer.encode(as_str(&text[done..place.start])?, &mut ids)?;
            done = place.start;
            let cut = Cut { byte: from.byte + done, token: from.token + ids.len(), proof: from.byte + place.end };
            self.cuts.rewrite(self.cuts.len(), &[cut]);
        }
        tokenizer.encode(as_str(&text[done..])?, &mut ids)?;
        self.ids.rewrite(from.token, &ids);
        if from.byte < self.base.byte {
            (self.base, self.end) = (from, SharedVec::default());
        }
        self.end.rewrite(from.byte - self.base.byte, &text);
        self.shed(tokenizer);
        Ok(())
    }

    fn cut_before(&self, byte: usize) -> Cut {
        self.cuts[..self.cuts.partition_point(|cut| cut.byte <= byte)].last().copied().unwrap_or_default()
    }

    fn shed(&mut self, tokenizer: &Tokenizer) {
        let Some(spellings) = tokenizer.spellings.as_ref().filter(|_| self.end.len() > 4 * KEPT) else { return };
        let (base, next) = (self.base, self.cut_before(self.len() - KEPT));
        let (gone, kept) = self.end.split_at(next.byte - base.byte);
        if !gone.is_empty() && spellings.spell(&self.ids[base.token..next.token], gone) {
            (self.base, self.end) = (next, kept.iter().copied().collect());
        }
    }
}

fn as_str(bytes: &[u8]) -> Result<&str> {
    simdutf8::basic::from_utf8(bytes).map_err(|error| Error::Template(error.to_string()))
}
