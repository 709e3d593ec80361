//! Maps each id of a byte-level vocabulary to the bytes that it stands for, so that text can be recovered from ids.

pub struct Spellings {
    bytes: Vec<u8>,
    /// The offset in `bytes` at which each id starts, followed by the end of the last one.
    starts: Vec<u32>,
    /// False if the vocabulary has gaps among its ids, so that some lie past the end of the table.
    pub is_complete: bool,
}

/// The byte that a character of GPT-2's alphabet stands for. The alphabet maps the 68 unprintable bytes to U+0100 and
/// up, and the others to themselves.
fn byte(symbol: char) -> u8 {
    match u32::from(symbol) {
        code @ 0x100..=0x120 => code as u8,
        code @ 0x121..=0x142 => (code - 0x121 + 0x7f) as u8,
        0x143 => 0xad,
        code => code as u8,
    }
}

impl Spellings {
    pub fn new(tokenizer: &tokenizers::Tokenizer) -> Self {
        let (added, mut spellings) =
            (tokenizer.get_added_tokens_decoder(), Self { bytes: Vec::new(), starts: vec![0], is_complete: true });
        for id in 0..tokenizer.get_vocab_size(true) as u32 {
            match added.get(&id) {
                Some(token) => spellings.bytes.extend(token.content.bytes()),
                None => {
                    let token = tokenizer.id_to_token(id);
                    spellings.is_complete &= token.is_some();
                    spellings.bytes.extend(token.unwrap_or_default().chars().map(byte));
                }
            }
            spellings.starts.push(spellings.bytes.len() as u32);
        }
        spellings
    }

    pub fn of(&self, id: u32) -> &[u8] {
        match self.starts.get(id as usize..) {
            Some(&[start, end, ..]) => &self.bytes[start as usize..end as usize],
            _ => &[],
        }
    }

    /// Whether the ids decode to exactly this text. They do not if normalization changed it, or if it has a byte that
    /// the vocabulary lacks.
    pub fn decodes_to(&self, ids: &[u32], text: &[u8]) -> bool {
        let rest = ids.iter().try_fold(text, |rest, &id| {
            let &[start, end, ..] = self.starts.get(id as usize..)? else { return None };
            let (own, len) = (&self.bytes[start as usize..], (end - start) as usize);
            // Compare sixteen bytes at once, because the CPU mispredicts a loop whose length changes with each token.
            let agrees = match (own.first_chunk(), rest.first_chunk()) {
                (Some(&own), Some(&next)) if len <= 16 => {
                    (u128::from_le_bytes(own) ^ u128::from_le_bytes(next)).trailing_zeros() as usize >= 8 * len
                }
                _ => rest.starts_with(&own[..len]),
            };
            agrees.then(|| &rest[len..])
        });
        rest.is_some_and(<[u8]>::is_empty)
    }
}
