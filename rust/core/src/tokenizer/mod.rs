//! Encodes text with a model's `tokenizer.json`.
//!
//! The ids always equal those of the reference implementation, `tokenizers` 0.23. Two things make encoding quicker
//! without changing them: `fast` uses a newer backend where it is known to agree, and `encoded` encodes only the end of
//! a prompt again after a change. `pieces` does what only SentencePiece's own files can ask for.

mod cuts;
mod decode;
mod encoded;
mod fast;
mod pieces;
mod spellings;

use serde::Deserialize;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{Model, SplitDelimiterBehavior};

use crate::error::{Error, Result};
use crate::message::Json;
use crate::work::Work;
use cuts::Cuts;
use decode::Controls;
pub use decode::{is_mark, unmarked};
pub use encoded::{Encoded, Position};
use fast::Fast;
pub use pieces::{Pieces, Rules, Unigram};
use spellings::Spellings;

/// A token that is matched in the text before the model's own splitting.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Added {
    pub content: String,
    pub special: bool,
    pub single_word: bool,
    pub lstrip: bool,
    pub rstrip: bool,
    pub normalized: bool,
}

impl Added {
    pub fn plain(content: &str) -> Self {
        Self { content: content.into(), ..Self::default() }
    }

    pub fn special(content: &str) -> Self {
        Self { special: true, ..Self::plain(content) }
    }
}

pub struct Tokenizer {
    reference: tokenizers::Tokenizer,
    fast: Option<Fast>,
    pieces: Option<Pieces>,
    cuts: Cuts,
    controls: Controls,
    spellings: Option<Spellings>,
    added: Vec<Added>,
    fingerprint: u64,
}

/// The caller adds the file's name, which is not known here.
fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::Model(cause.to_string())
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::Model(format!("the tokenizer failed: {cause}"))
}

impl Tokenizer {
    /// Loads the text of a `tokenizer.json`. `declared` are added in order, or replace those with the same text.
    pub fn new(source: &str, declared: &[Added]) -> Result<Self> {
        // The reference panics on some malformed files.
        let load = std::panic::catch_unwind(|| source.parse::<tokenizers::Tokenizer>());
        let mut reference = load.map_err(|_| unreadable("it is malformed"))?.map_err(unreadable)?;
        reference.with_padding(None).with_truncation(None).map_err(unreadable)?;
        let declared = declared.iter().cloned().map(|token| {
            let Added { content, special, single_word, lstrip, rstrip, normalized } = token;
            tokenizers::AddedToken { content, special, single_word, lstrip, rstrip, normalized }
        });
        reference.add_tokens(declared).map_err(unreadable)?;
        // Serializing the tokenizer gives a file that includes the declared tokens and spells out every default.
        let file = serde_json::to_value(&reference).map_err(unreadable)?;
        let added = Vec::<Added>::deserialize(&file["added_tokens"]).map_err(unreadable)?;
        let fingerprint = xxhash_rust::xxh3::xxh3_64(file.to_string().as_bytes());
        let by_words = fast::splits_like_gpt(&file);
        let cuts = Cuts::new(&added, by_words)?;
        let spellings = by_words.then(|| Spellings::new(&reference));
        let fast = spellings.as_ref().and_then(|spellings| Fast::new(file, &added, &reference, spellings));
        Ok(Self {
            controls: Controls::new(&reference)?,
            reference,
            fast,
            pieces: None,
            cuts,
            spellings,
            added,
            fingerprint,
        })
    }

    /// Keeps the neighbours of a byte that the vocabulary lacks apart, as llama.cpp does. `tokenizers` drops the byte
    /// first, and would then merge them.
    pub fn never_merging_across_missing_bytes(mut self) -> Result<Self> {
        let escape = |byte: u8| format!(r"\x{{{:x}}}", u32::from(symbol(byte)));
        let class: String = missing_bytes(&self.reference).map(escape).collect();
        if class.is_empty() {
            return Ok(self);
        }
        let split = Split::new(SplitPattern::Regex(format!("[{class}]")), SplitDelimiterBehavior::Removed, false);
        let steps = self.reference.get_pre_tokenizer().cloned().into_iter().chain([split.map_err(unreadable)?.into()]);
        self.reference.with_pre_tokenizer(Some(Sequence::new(steps.collect())));
        self.fingerprint = xxhash_rust::xxh3::xxh3_64_with_seed(class.as_bytes(), self.fingerprint);
        Ok(self)
    }

    /// Lets `pieces` encode the text between added tokens.
    pub fn encoding_by(mut self, pieces: Pieces) -> Self {
        self.fingerprint ^= pieces.fingerprint;
        self.pieces = Some(pieces);
        self
    }

    pub fn added(&self) -> &[Added] {
        &self.added
    }

    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    pub fn id_of(&self, token: &str) -> Option<u32> {
        self.reference.token_to_id(token)
    }

    /// The token as the vocabulary writes it.
    pub fn token_of(&self, id: u32) -> Option<String> {
        self.reference.id_to_token(id)
    }

    /// Appends the ids of `text`. Returns true if they are sure to spell it, and false if that has to be checked.
    pub fn encode(&self, text: &str, ids: &mut Vec<u32>) -> Result<bool> {
        Work::count(|work| work.encoded_bytes += text.len());
        if let Some(fast) = self.fast.as_ref().filter(|fast| fast.encode(text, ids)) {
            return Ok(fast.keeps_every_byte);
        }
        Work::count(|work| work.slowly_encoded_bytes += text.len());
        match &self.pieces {
            Some(pieces) => ids.extend(pieces.encode(&self.reference, text)?.into_iter().map(|(id, _)| id)),
            None => ids.extend(self.reference.encode_fast(text, false).map_err(failed)?.get_ids()),
        }
        Ok(false)
    }

    /// The byte of `text` at which each of its `ids` ends.
    pub fn token_ends(&self, text: &str, ids: &[u32]) -> Result<Vec<usize>> {
        if let Some(spellings) = self.spellings.as_ref().filter(|spellings| spellings.decodes_to(ids, text.as_bytes()))
        {
            let advance = |end: &mut usize, &id: &u32| {
                *end += spellings.of(id).len();
                Some(*end)
            };
            return Ok(ids.iter().scan(0, advance).collect());
        }
        if let Some(pieces) = &self.pieces {
            return Ok(pieces.encode(&self.reference, text)?.into_iter().map(|(_, end)| end).collect());
        }
        let encoding = self.reference.encode(text, false).map_err(failed)?;
        Ok(encoding.get_offsets().iter().map(|&(_, end)| end).collect())
    }

    /// Counts the tokens in `text`. If it cannot be encoded this returns its length in bytes, and the error is reported
    /// later, when the prompt is encoded.
    pub fn count(&self, text: &str) -> usize {
        let mut ids = Vec::new();
        self.encode(text, &mut ids).map_or(text.len(), |_| ids.len())
    }
}

/// The character of GPT-2's alphabet that stands for a byte. The 68 unprintable bytes become U+0100 and up.
pub fn symbol(byte: u8) -> char {
    let code = match u32::from(byte) {
        code @ 0..=0x20 => code + 0x100,
        code @ 0x7f..=0xa0 => code - 0x7f + 0x121,
        0xad => 0x143,
        code => code,
    };
    char::from_u32(code).unwrap_or_default()
}

/// The bytes that a byte-level vocabulary has no token for.
fn missing_bytes(vocabulary: &tokenizers::Tokenizer) -> impl Iterator<Item = u8> {
    (0..=u8::MAX).filter(|&byte| vocabulary.get_model().token_to_id(&symbol(byte).to_string()).is_none())
}

/// The steps of a normalizer or pre-tokenizer, whether or not it is a sequence.
pub fn steps<'a>(stage: &'a Json, list: &str) -> &'a [Json] {
    match stage {
        Json::Null => &[],
        _ => stage[list].as_array().map_or(std::slice::from_ref(stage), Vec::as_slice),
    }
}
