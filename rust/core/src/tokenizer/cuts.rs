//! Finds the places where encoding a text in two pieces gives the same ids as encoding it whole.
//!
//! One is the start of an added token that nothing can overlap or extend leftwards. With a GPT splitting pattern
//! another is the end of an ASCII word, which serves templates whose markers the vocabulary lacks.

use std::ops::Range;

use aho_corasick::{AhoCorasick, Anchored, Input, StartKind};
use rustc_hash::FxHashSet;

use super::{Added, unreadable};
use crate::error::Result;

pub struct Cuts {
    tokens: AhoCorasick,
    opens_token: [bool; 256],
    /// For each ASCII letter, the set of ASCII bytes that surely begin a new piece after it.
    ends_word: [u128; 128],
}

impl Cuts {
    pub fn new(added: &[Added], by_words: bool) -> Result<Self> {
        let opens_cleanly = |token: &Added| {
            !(token.normalized || token.single_word || token.lstrip)
                && token.content.starts_with(|c: char| c.is_ascii_punctuation() && c != '_')
        };
        let openers: FxHashSet<u8> = added.iter().filter_map(|token| token.content.bytes().next()).collect();
        // Whatever may claim a token's first bytes: the inside of any token, or a token that does not open cleanly.
        let rivals: FxHashSet<&[u8]> = added
            .iter()
            .flat_map(|token| {
                let bytes = token.content.as_bytes();
                (usize::from(opens_cleanly(token))..bytes.len()).map(move |start| &bytes[start..])
            })
            .filter(|rival| openers.contains(&rival[0]))
            .collect();
        let safe: Vec<&[u8]> = added
            .iter()
            .filter(|token| opens_cleanly(token))
            .map(|token| token.content.as_bytes())
            .filter(|token| !rivals.iter().any(|rival| rival.starts_with(token) || token.starts_with(rival)))
            .collect();
        let mut opens_token = [false; 256];
        safe.iter().for_each(|token| opens_token[usize::from(token[0])] = true);

        let mut ends_word = [0; 128];
        if by_words {
            let breaks =
                (0..128u8).filter(|&byte| byte == b' ' || byte.is_ascii_punctuation() && !b"'_".contains(&byte));
            let breaks = breaks.fold(0, |set, byte| set | 1u128 << byte);
            (b'a'..=b'z').for_each(|letter| ends_word[usize::from(letter)] = breaks);
            for pair in
                added.iter().flat_map(|token| token.content.as_bytes().windows(2)).filter(|pair| pair.is_ascii())
            {
                ends_word[usize::from(pair[0])] &= !(1 << pair[1]);
            }
        }
        let tokens = AhoCorasick::builder().start_kind(StartKind::Anchored).build(safe).map_err(unreadable)?;
        Ok(Self { tokens, opens_token, ends_word })
    }

    /// The last cut inside `within`, past its first byte. The range starts at the cut and ends where the text that
    /// justifies it ends.
    pub fn last(&self, text: &[u8], within: Range<usize>) -> Option<Range<usize>> {
        (within.start + 1..within.end).rev().find_map(|at| {
            let (before, byte) = (text[at - 1], text[at]);
            if before.is_ascii() && byte.is_ascii() && self.ends_word[usize::from(before)] >> byte & 1 == 1 {
                // A combining mark after the byte could fuse with it, so the text that follows must stay too.
                return text.get(at + 1).is_some_and(u8::is_ascii).then_some(at..at + 2);
            }
            let input = || Input::new(text).range(at..).anchored(Anchored::Yes);
            self.opens_token[usize::from(byte)].then(|| self.tokens.find(input()))?.map(|token| token.range())
        })
    }
}
