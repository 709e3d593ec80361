//! Keeps a prompt's ids up to date as the end of its text changes.
//!
//! After a change, encoding restarts from the last cut (see `cuts`) before it. The text would take as much memory as
//! the ids, so only its end is stored and the rest is decoded from the ids when it is needed. Text is discarded only
//! if the ids are known or found to decode to exactly the same bytes.

use std::borrow::Cow;

use super::Tokenizer;
use crate::error::{Error, Result};
use shared_vec::{SharedVec, common_prefix};

/// At least this many bytes at the end of the text stay stored, because the next turn reads them.
const KEPT: usize = 512;

#[derive(Clone, Copy, Default, PartialEq)]
struct Cut {
    byte: usize,
    token: usize,
    /// The cut is valid as long as the text before this offset is unchanged.
    depends_until: usize,
}

/// A place in a prompt, in its text and in its ids.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub byte: usize,
    pub token: usize,
}

#[derive(Clone, Default)]
pub struct Encoded {
    pub ids: SharedVec<u32>,
    cuts: SharedVec<Cut>,
    /// The text from `base` on.
    end: SharedVec<u8>,
    base: Cut,
    /// The ids of the text from this byte on are known to spell it.
    spelled_from: usize,
}

impl Encoded {
    fn len(&self) -> usize {
        self.base.byte + self.end.len()
    }

    pub fn end(&self) -> Position {
        Position { byte: self.len(), token: self.ids.len() }
    }

    /// Appends ids as they are, whether or not their text would be encoded to them. They are never encoded again, as
    /// long as only the text after them changes.
    pub fn append_ids(&mut self, tokenizer: &Tokenizer, ids: &[u32]) -> Result<()> {
        let text = tokenizer.decode(self.ids.last().copied(), ids)?;
        self.ids.rewrite(self.ids.len(), ids);
        self.end.rewrite(self.end.len(), text.as_bytes());
        self.spelled_from = self.len();
        // Some tokenizers put a space before a text that does not begin with an added token. So the cut comes before
        // the last id if that is one.
        let last = ids.last().and_then(|&id| tokenizer.token_of(id)).filter(|last| text.ends_with(last.as_str()));
        let again = last.filter(|last| tokenizer.cuts.begins_with_token(last.as_bytes())).map_or(0, |last| last.len());
        let byte = self.len() - again;
        let cut = Cut { byte, token: self.ids.len() - usize::from(again > 0), depends_until: self.len() };
        self.cuts.rewrite(self.cuts.len(), &[cut]);
        Ok(())
    }

    /// Makes `text` the text from byte `start` on.
    pub fn replace_from(&mut self, tokenizer: &Tokenizer, start: usize, text: &[u8]) -> Result<()> {
        let same = common_prefix(&self.ending(tokenizer, self.len() - start), text);
        self.rewrite(tokenizer, self.len() - start - same, &text[same..])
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

    /// How many characters to take from the end of an `earlier` text, and the bytes to put there, to get this one.
    pub fn change_from(&self, earlier: &Self, tokenizer: &Tokenizer) -> (usize, Vec<u8>) {
        // Before its base each text is what its ids spell, so there the same ids are the same text.
        let same_ids = common_prefix(&self.ids, &earlier.ids).min(self.base.token).min(earlier.base.token);
        let start =
            self.cuts[..self.cuts.partition_point(|cut| cut.token <= same_ids)].last().map_or(0, |cut| cut.byte);
        let [old, new] = [earlier, self].map(|encoded| encoded.ending(tokenizer, encoded.len() - start));
        let starts_character = |byte: &u8| byte & 0xc0 != 0x80;
        let same = (0..=common_prefix(&old, &new)).rfind(|&at| new.get(at).is_none_or(starts_character)).unwrap_or(0);
        (old[same..].iter().filter(|byte| starts_character(byte)).count(), new[same..].to_vec())
    }

    /// Replaces the last `dropped` bytes of the text with `tail`.
    pub fn rewrite(&mut self, tokenizer: &Tokenizer, dropped: usize, tail: &[u8]) -> Result<()> {
        let start = self.len() - dropped;
        let still_valid = self.cuts.partition_point(|cut| cut.depends_until <= start);
        let from = self.cuts[..still_valid].last().copied().unwrap_or_default();
        let old = self.ending(tokenizer, self.len() - from.byte);
        let text = match &old[..start - from.byte] {
            [] => Cow::Borrowed(tail),
            kept => [kept, tail].concat().into(),
        };
        self.cuts.truncate(still_valid);

        // Record one cut near the end and others at growing distances. The cost of a later change is then roughly
        // proportional to how far back it reaches.
        let mut places = Vec::new();
        let (mut end, mut step) = (text.len(), 256);
        while let Some(place) = tokenizer.cuts.last(&text, 0..end) {
            end = place.start.saturating_sub(step);
            step *= 4;
            places.push(place);
        }

        let (mut ids, mut done, mut is_spelled) = (Vec::with_capacity(text.len() / 2), 0, true);
        for place in places.into_iter().rev() {
            is_spelled &= tokenizer.encode(as_str(&text[done..place.start])?, &mut ids)?;
            done = place.start;
            let cut =
                Cut { byte: from.byte + done, token: from.token + ids.len(), depends_until: from.byte + place.end };
            self.cuts.rewrite(self.cuts.len(), &[cut]);
        }
        is_spelled &= tokenizer.encode(as_str(&text[done..])?, &mut ids)?;
        self.spelled_from = if is_spelled { self.spelled_from.min(from.byte) } else { from.byte + text.len() };
        self.ids.rewrite(from.token, &ids);
        if from.byte < self.base.byte {
            (self.base, self.end) = (from, SharedVec::default());
        }
        self.end.rewrite(from.byte - self.base.byte, &text);
        self.discard_decodable_text(tokenizer);
        Ok(())
    }

    fn cut_before(&self, byte: usize) -> Cut {
        self.cuts[..self.cuts.partition_point(|cut| cut.byte <= byte)].last().copied().unwrap_or_default()
    }

    /// Discards stored text up to the last cut before the final `KEPT` bytes, if the ids decode to that text.
    fn discard_decodable_text(&mut self, tokenizer: &Tokenizer) {
        let Some(spellings) = tokenizer.spellings.as_ref().filter(|_| self.end.len() > 4 * KEPT) else { return };
        let (base, next) = (self.base, self.cut_before(self.len() - KEPT));
        let (gone, kept) = self.end.split_at(next.byte - base.byte);
        let is_spelled =
            || base.byte >= self.spelled_from || spellings.decodes_to(&self.ids[base.token..next.token], gone);
        if !gone.is_empty() && is_spelled() {
            debug_assert!(spellings.decodes_to(&self.ids[base.token..next.token], gone));
            (self.base, self.end) = (next, kept.iter().copied().collect());
        }
    }
}

fn as_str(bytes: &[u8]) -> Result<&str> {
    simdutf8::basic::from_utf8(bytes).map_err(|error| Error::Template(error.to_string()))
}
