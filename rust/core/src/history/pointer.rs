//! A pointer says which session has a conversation, by the digest of its messages up to a reply.
//!
//! It is a small log of the user's, with a record for each set of instructions under which those messages were fitted. It
//! only spares a search, since its session is checked against the history before it is used.

use super::History;

/// The kind of a pointer's key.
pub const POINTER: &str = "history";

impl History {
    /// The record that points to a session under this history's instructions.
    pub fn pointer_to(&self, session: &[u8]) -> Vec<u8> {
        [self.instructions.name().as_bytes(), b" ", session].concat()
    }

    /// The session that a pointer's records lead to, and whether that has had this history's instructions.
    pub fn session_in<'a>(&self, records: &'a [impl AsRef<[u8]>]) -> Option<(&'a [u8], bool)> {
        let (start, records) = (self.pointer_to(b""), records.iter().map(AsRef::as_ref));
        let own = records.clone().find(|record| record.starts_with(&start));
        Some((own.or(records.last())?.get(start.len()..)?, own.is_some()))
    }
}
