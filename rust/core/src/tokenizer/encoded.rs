//! A text with its ids, which encodes again only from the last safe cut before a change.

use super::Tokenizer;
use crate::error::{Error, Result};
use crate::tape::Tape;

#[derive(Clone, Copy, Default, PartialEq)]
struct Cut {
    byte: usize,
    token: usize,
    /// The cut holds while the text up to here does.
    proof: usize,
}

#[derive(Clone, Default)]
pub struct Encoded {
    pub text: Tape<u8>,
    pub ids: Tape<u32>,
    cuts: Tape<Cut>,
}

impl Encoded {
    /// Replaces the text from byte `start` on with `tail`.
    pub fn rewrite(&mut self, tokenizer: &Tokenizer, start: usize, tail: &[u8]) -> Result<()> {
        self.text.rewrite(start, tail);
        self.cuts.truncate(self.cuts.partition_point(|cut| cut.proof <= start));
        let from = self.cuts.last().copied().unwrap_or_default();

        // One cut near the end, and more at growing distances: a change at any depth then costs about its depth.
        let mut places = Vec::new();
        let (mut end, mut step) = (self.text.len(), 256);
        while let Some(place) = tokenizer.cuts.last(&self.text, from.byte..end) {
            end = place.start.saturating_sub(step);
            step *= 4;
            places.push(place);
        }

        let mut ids = Vec::with_capacity((self.text.len() - from.byte) / 2);
        let mut done = from.byte;
        for place in places.into_iter().rev() {
            tokenizer.encode(as_str(&self.text[done..place.start])?, &mut ids)?;
            done = place.start;
            self.cuts.rewrite(self.cuts.len(), &[Cut { byte: done, token: from.token + ids.len(), proof: place.end }]);
        }
        tokenizer.encode(as_str(&self.text[done..])?, &mut ids)?;
        self.ids.rewrite(from.token, &ids);
        Ok(())
    }
}

fn as_str(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|error| Error::Template(error.to_string()))
}
