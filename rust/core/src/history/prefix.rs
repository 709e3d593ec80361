//! What identifies the first messages of a history, in the same way in every process.

use sha2::{Digest as _, Sha256};
use shared_vec::SharedVec;

use crate::canonical;
use crate::marks::{Mark, marks_of};
use crate::message::{Message, Role};

/// The first half of a SHA-256. A weaker hash would let one caller craft messages that pass for another's.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Digest(pub u128);

impl Digest {
    /// The digest of what this one stands for, followed by `bytes`.
    pub fn then(self, bytes: &[u8]) -> Self {
        let hash = Sha256::new().chain_update(self.bytes()).chain_update(bytes).finalize();
        Self(u128::from_be_bytes(std::array::from_fn(|place| hash[place])))
    }

    pub fn bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }

    pub fn name(self) -> String {
        // This is several times quicker than `format!`, and each request needs four names.
        let digit = |place: u32| char::from(b"0123456789abcdef"[(self.0 >> (4 * place)) as usize % 16]);
        (0..32).rev().map(digit).collect()
    }
}

/// The first `length` messages of a history. It holds none of their text.
#[derive(Clone, Default)]
pub struct Prefix {
    pub length: usize,
    /// The opening system messages count here only by their number, so that a change in them is no edit.
    pub digest: Digest,
    /// How many system messages open it, and their digest.
    pub lead: (usize, Digest),
    /// The digest of the messages before the first reply, if there is one.
    pub opening: Option<Digest>,
    /// The digests up to the last two replies that something has followed, the newer one first.
    pub replies: [Option<Digest>; 2],
    /// How many messages there are up to the newer of those.
    pub answered: usize,
    pub ends_in_reply: bool,
    pub marks: SharedVec<Mark>,
}

impl Prefix {
    /// `message` is in the form in which a session stores it, so that no digest gives away what was redacted.
    pub fn push(&mut self, message: &Message) {
        let (bytes, is_reply) = (canonical::of_message(message), message.role == Role::Assistant);
        if is_reply {
            self.opening.get_or_insert(self.digest);
        } else if self.ends_in_reply {
            (self.replies, self.answered) = ([Some(self.digest), self.replies[0]], self.length);
        }
        if message.role.is_system() && self.lead.0 == self.length {
            (self.lead, self.digest) = ((self.length + 1, self.lead.1.then(&bytes)), self.digest.then(b""));
        } else {
            self.digest = self.digest.then(&bytes);
        }
        self.marks.append(marks_of(self.length, message));
        (self.length, self.ends_in_reply) = (self.length + 1, is_reply);
    }
}
