//! Checkpoints, each of which stands in for the records up to some request.
//!
//! A store keeps the newest one beside the log, for a worker that opens the session. Fewer go into the log itself, so that
//! any past request can be rebuilt from the records near it.

use std::sync::Arc;

use super::{Commit, Context};
use crate::engine::Engine;
use crate::error::Result;
use crate::log::{Checkpoint, FORMAT};

/// The one beside the log is renewed at the first prompt that comes this many records after it.
const EVERY_RECORDS: usize = 128;
/// Between two in the log lie records of this many times the size of one, so they add an eighth to it at most.
const SPACING: usize = 8;
const LEAST_SPACING: usize = 128 << 10;
/// About the bytes that a checkpoint has for each token of the budget.
const BYTES_A_TOKEN: usize = 6;

/// After how many bytes of records the first one is due in a log.
pub(super) fn first_due_in(engine: &Engine) -> usize {
    due_after(engine.settings.budget.saturating_mul(BYTES_A_TOKEN))
}

/// The same for the next one, after one of `size` bytes.
pub(super) fn due_after(size: usize) -> usize {
    size.saturating_mul(SPACING).max(LEAST_SPACING)
}

/// The last checkpoint among some records that this release can read: its place among them, the place in the log of the
/// settings record that it goes with, and the checkpoint.
pub fn last_checkpoint<'a>(records: &[&'a [u8]]) -> Option<(usize, usize, &'a [u8])> {
    records.iter().enumerate().rev().find_map(|(place, record)| {
        let bytes = Checkpoint::in_record(record)?;
        Some((place, Checkpoint::read(bytes).ok()??.settings_at, bytes))
    })
}

impl Context {
    /// Returns nothing for a checkpoint of another release. The log's records then have to be read instead.
    pub fn from_checkpoint(engine: Arc<Engine>, bytes: &[u8]) -> Result<Option<Self>> {
        let Some(Checkpoint {
            position,
            checksum,
            millis,
            request,
            previous,
            settings,
            settings_at,
            due_in,
            mut state,
        }) = Checkpoint::read(bytes)?
        else {
            return Ok(None);
        };
        state.slots.list_under(&engine.rules);
        let mut context = Self {
            state,
            position: position.saturating_sub(1),
            previous_position: previous,
            settings,
            settings_at,
            checkpoint_due_in: due_in,
            format: FORMAT,
            ..Self::new(engine, 0)
        };
        context.remember(request, millis, None, None);
        Ok(Some(Self { position, checksum, checkpointed: position, ..context }))
    }

    /// The record to put before the log's next one, if a checkpoint is due there.
    pub(super) fn checkpoint_record(&self) -> Option<Arc<[u8]>> {
        // One that cannot be made only leaves more records to read.
        (self.checkpoint_due_in == 0).then(|| self.checkpoint()?.as_record().ok().map(Arc::from))?
    }

    /// There is one only just after a request, and it is of use only once something has been evicted.
    fn checkpoint(&self) -> Option<Checkpoint> {
        let Self { position, checksum, settings, settings_at, checkpoint_due_in: due_in, .. } = *self;
        let is_possible = self.state.window.start > 0 && self.format == FORMAT;
        let served = self.previous.as_ref().filter(|served| is_possible && served.position == position)?;
        let (millis, previous, request) = (served.millis, served.previous, served.request.clone());
        let state = served.state.trimmed().ok()?;
        Some(Checkpoint { position, checksum, millis, request, previous, settings, settings_at, due_in, state })
    }
}

impl Commit {
    /// The checkpoint to keep beside the log, if one is due. A store may lose it.
    pub fn checkpoint(&mut self) -> Result<Option<Vec<u8>>> {
        let context = &mut self.context;
        // It has every slot, so with many of them it comes less often.
        let is_due = context.position - context.checkpointed >= EVERY_RECORDS.max(context.state.slots.len());
        let Some(checkpoint) = is_due.then(|| context.checkpoint()).flatten() else { return Ok(None) };
        context.checkpointed = context.position;
        checkpoint.write().map(Some)
    }
}
