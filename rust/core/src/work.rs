//! Counts the work that the fast paths exist to avoid.
//!
//! A fast path gives the same result as the slow one, so no test of results notices when it stops being taken. The
//! tests compare these counts instead, which unlike a time do not depend on the machine.

use std::cell::Cell;

/// What the calling thread has done since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Work {
    /// Messages that a chat template was run on.
    pub rendered_messages: usize,
    /// Messages that were put into a prompt's list of messages.
    pub presented_messages: usize,
    /// Bytes that were tokenized, and how many of them by the slower reference tokenizer.
    pub encoded_bytes: usize,
    pub slowly_encoded_bytes: usize,
    /// Records that were read from a log.
    pub replayed_records: usize,
    /// Messages that were parsed from a request's body, and that were written as JSON.
    pub parsed_messages: usize,
    pub written_messages: usize,
    /// Keys of the slot table that were looked at by anything but their name.
    pub listed_slots: usize,
    /// Bytes of text that were put into recall's index.
    pub indexed_bytes: usize,
}

thread_local! {
    static DONE: Cell<Work> = Cell::default();
}

impl Work {
    pub fn so_far() -> Self {
        DONE.get()
    }

    pub(crate) fn count(add: impl FnOnce(&mut Self)) {
        let mut done = DONE.get();
        add(&mut done);
        DONE.set(done);
    }
}
