//! A faster backend, the 1.0 generation of `tokenizers`. It is used only where its ids equal the reference's.
//!
//! The tokenizer must be byte-level BPE with a known splitting pattern, and both backends must agree on a set of test
//! strings when it is loaded. Each text is checked too, and goes to the reference if it has a character that the two
//! might treat differently.

use tk_encode::pipeline::{EncodeOptions, Override, PipelineToken, PipelineTokenizer};
use tk_encode::utils::{Grammar, recognize};
use tokenizers::Model;
use unicode_normalization_alignments::{UnicodeNormalization, is_nfc};

use super::{Added, Spellings, missing_bytes, steps, symbol};
use crate::message::Json;

const PROBE: &str = "It's 12345.678, isn't IT'LL  do?\r\n\n\t x  \n 我要退订单 A123，不是４２码！e\u{301} ǅ 👩‍👩‍👧 \u{a0}\u{3000}\
                     {\"a_b\": [1, 22]}/\n camelCaseHTTP Привет مرحبا हिन्दी ２ ½   7 ";

const PART: usize = 512;

pub struct Fast {
    pipeline: PipelineTokenizer,
    options: EncodeOptions,
    /// Whether the file asks for NFC. The pipeline never normalizes, so text that is not already in NFC then goes to
    /// the reference.
    normalizes: bool,
    /// For each byte, whether the vocabulary lacks it. Text with such a byte goes to the reference.
    missing: Option<[bool; 256]>,
    /// Whether its ids always spell the text. They do not if an added token takes the white space beside it.
    pub keeps_every_byte: bool,
}

/// Whether the file splits text by one of the GPT patterns and then maps its bytes, adding nothing.
pub fn splits_like_gpt(file: &Json) -> bool {
    let bytes = |step: &Json, regex: bool| {
        step["type"] == "ByteLevel" && step["add_prefix_space"] == false && step["use_regex"] == regex
    };
    let known = |step: &Json| {
        let isolates = (step["behavior"] == "Isolated" && step["invert"] == false)
            || (step["behavior"] == "Removed" && step["invert"] == true);
        match step["pattern"]["Regex"].as_str().and_then(recognize) {
            // The backend accepts other limits on a run of digits, but splits them all as three.
            Some(Grammar::Cl100k { digit_cap }) => isolates && matches!(digit_cap, 1 | 3),
            grammar => isolates && grammar.is_some(),
        }
    };
    let splits = match steps(&file["pre_tokenizer"], "pretokenizers") {
        [only] => bytes(only, true),
        [digits, last] if digits["type"] == "Digits" => bytes(last, true),
        [split, last] => known(split) && bytes(last, false),
        _ => false,
    };
    splits && steps(&file["normalizer"], "normalizers").iter().all(|step| step["type"] == "NFC")
}

/// Whether both backends treat the character alike. They are built on different versions of Unicode, which matters for
/// the scripts and combining marks that were added after version 9.
fn backends_agree_on(c: char) -> bool {
    matches!(c, '\0'..='\u{7ef}' | '\u{1e00}'..='\u{d7ff}' | '\u{ff00}'..='\u{ffff}' | '\u{1f000}'..='\u{1faff}')
}

/// A quick check that passes only text that both backends treat alike and that is in NFC: Latin without combining
/// marks, Chinese, and their punctuation.
fn is_common_text(text: &[u8]) -> bool {
    let is_odd = |((&lead, &second), &third): ((&u8, &u8), &u8)| {
        // There are no branches here, so that the loop is vectorized. After Latin, the ranges start at U+4000, U+2010,
        // U+3000 and U+FF00.
        let is_known = (lead < 0xcc)
            | (0xe4..=0xe9).contains(&lead)
            | (lead == 0xe2) & (second == 0x80) & (third >= 0x90)
            | (lead == 0xe3) & (second == 0x80) & (third < 0xaa)
            | (lead == 0xef) & (second >= 0xbc);
        !is_known
    };
    let [_, seconds @ ..] = text else { return true };
    let triples = text.iter().zip(seconds).zip(seconds.get(1..).unwrap_or_default());
    !triples.map(is_odd).fold(false, |a, b| a | b) && text.iter().rev().take(2).all(|&byte| byte < 0xcc)
}

/// Splits text into pieces that normalize independently, so that one unusual character sends only its own piece through
/// the slow check.
fn parts(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let end = text.bytes().skip(PART).position(|byte| byte.is_ascii()).map_or(text.len(), |at| PART + at);
        let part;
        (part, text) = text.split_at(end);
        (!part.is_empty()).then_some(part)
    })
}

fn is_symbol(c: char) -> bool {
    (0..=u8::MAX).any(|byte| symbol(byte) == c)
}

impl Fast {
    pub fn new(
        mut file: Json,
        added: &[Added],
        reference: &tokenizers::Tokenizer,
        spellings: &Spellings,
    ) -> Option<Self> {
        let model = &file["model"];
        let blank = |key: &str| model[key].as_str().is_none_or(str::is_empty);
        let plain = model["type"] == "BPE"
            && model["dropout"].is_null()
            && blank("continuing_subword_prefix")
            && blank("end_of_word_suffix")
            && added.iter().all(|token| !token.single_word);
        if !plain {
            return None;
        }
        let normalizes = !file["normalizer"].take().is_null();
        file["post_processor"] = Json::Null;
        // The backend wants a token for every byte, so it is given ones that are never used.
        let mut missing = None;
        for (id, byte) in (reference.get_vocab_size(true)..).zip(missing_bytes(reference)) {
            file["model"]["vocab"][symbol(byte).to_string()] = id.into();
            missing.get_or_insert([false; 256])[usize::from(byte)] = true;
        }
        tk_convert::canonicalize_value(&mut file).ok()?;
        let pipeline = std::panic::catch_unwind(|| tk_serialize::from_json(&file.to_string()).ok()).ok()??;
        let options =
            EncodeOptions { padding: Override::Off, truncation: Override::Off, ..EncodeOptions::no_specials() };
        // An added token that has the id of an ordinary one would be spelled in its place.
        let has_own_id = |token: &Added| {
            let id = reference.get_model().token_to_id(&token.content);
            id.is_none()
                || token.content.bytes().all(|byte| byte.is_ascii_graphic())
                || !token.content.chars().all(is_symbol)
        };
        let keeps_every_byte = spellings.is_complete
            && added.iter().all(|token| !token.lstrip && !token.rstrip && is_nfc(&token.content) && has_own_id(token));
        let fast = Self { pipeline, options, normalizes, missing, keeps_every_byte };

        let bytes = (0..=0x7ff).filter_map(char::from_u32).collect();
        let tokens = added.iter().map(|token| format!("a {0} {0}\n{0}{0}b", token.content));
        let agrees = |text: String| {
            let known = text.nfc().map(|(c, _)| c).filter(|c| fast.has_bytes_of(c.encode_utf8(&mut [0; 4])));
            let (mut ids, text) = (Vec::new(), known.collect::<String>());
            fast.encode_any(&text, &mut ids) && reference.encode_fast(text, false).is_ok_and(|e| e.get_ids() == ids)
        };
        [PROBE.to_owned(), bytes].into_iter().chain(tokens).all(agrees).then_some(fast)
    }

    /// Appends the ids of `text`, or returns false if the reference must encode it.
    pub fn encode(&self, text: &str, ids: &mut Vec<u32>) -> bool {
        let is_usable = |part: &str| {
            is_common_text(part.as_bytes()) || part.chars().all(backends_agree_on) && (!self.normalizes || is_nfc(part))
        };
        self.has_bytes_of(text) && parts(text).all(is_usable) && self.encode_any(text, ids)
    }

    fn has_bytes_of(&self, text: &str) -> bool {
        self.missing.as_ref().is_none_or(|missing| !text.bytes().any(|byte| missing[usize::from(byte)]))
    }

    /// Encodes without checking that the backends agree on this text.
    fn encode_any(&self, text: &str, ids: &mut Vec<u32>) -> bool {
        let mut tokens = Vec::with_capacity(text.len() / 2);
        let done = self.pipeline.encode_into(text, &self.options, &mut tokens).is_ok();
        if done {
            ids.extend_from_slice(PipelineToken::cast_slice(&tokens));
        }
        done
    }
}

#[cfg(test)]
mod tests {
    use unicode_normalization_alignments::char::canonical_combining_class;
    use unicode_normalization_alignments::{IsNormalized, is_nfc_quick};

    use super::*;

    #[test]
    fn common_characters_suit_both_backends_and_never_normalize() {
        for c in ('\0'..=char::MAX).filter(|c| is_common_text(c.to_string().as_bytes())) {
            let is_stable = is_nfc_quick([c].into_iter()) == IsNormalized::Yes && canonical_combining_class(c) == 0;
            assert!(backends_agree_on(c) && is_stable, "{c:?}");
        }
        assert!(is_common_text("Café — 我要退货，好吗？。".as_bytes()));
    }
}
