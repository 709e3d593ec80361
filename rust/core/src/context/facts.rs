//! Every way that a slot changes: by the extractor, a hook, the application or the passing of turns.

use super::{Context, Draft};
use crate::error::{Error, Result};
use crate::extract::Stance;
use crate::message::Role;
use crate::slots::{Change, Status, full_key};
use crate::state::Event;
use crate::state::{EXTRACTOR, HOOK};

impl Context {
    /// Every entry of the slot table.
    pub fn slots(&self) -> impl Iterator<Item = &Change> {
        self.state.slots.entries()
    }

    /// Every change to a key with its time in milliseconds, oldest first.
    pub fn slot_history(&self, key: &str) -> Result<Vec<(&Change, i64)>> {
        let key = full_key(key).map_err(Error::Slot)?;
        let changes = self.state.journal.since(0)?.iter().filter(|logged| logged.change.key == key);
        Ok(changes.map(|logged| (&logged.change, logged.millis)).collect())
    }

    /// The entries of one key.
    pub fn slot(&self, key: &str) -> Result<&[Change]> {
        Ok(self.state.slots.of(&full_key(key).map_err(Error::Slot)?))
    }

    /// The entries that the rules keep for the user's later sessions.
    pub fn lasting_slots(&self) -> Vec<Change> {
        self.state.slots.lasting(&self.engine.rules, None)
    }

    /// Those entries as they were `before` the commit that made this context, and as they are now. Keys that the commit
    /// cannot have changed may be left out of both.
    pub fn lasting_changes(&self, before: &Self) -> [Vec<Change>; 2] {
        let keys = (!self.committed.takes_back).then(|| self.committed_slots().map(|change| &*change.key).collect());
        [before, self].map(|context| context.state.slots.lasting(&self.engine.rules, keys.as_ref()))
    }
}

impl Draft {
    /// Revoking takes whatever the key holds, so its value may be empty.
    pub fn set_slot(&mut self, key: &str, value: &str, status: Status, writer: &str) -> Result<()> {
        let change = self.propose(key, value, status, self.context.state.turn, writer).map_err(Error::Slot)?;
        self.change(change)
    }

    pub fn end_task(&mut self) -> Result<()> {
        self.change(self.context.state.slots.end_task(&self.context.engine.rules, self.context.state.turn))
    }

    /// Commits what a hook read from message `index` of `source`, as key, value and whether it is negated. Returns
    /// false if that message is gone. A key that a later turn, or the application since, has written stays as it is.
    pub fn extracted(&mut self, source: &Context, index: usize, found: &[(String, String, bool)]) -> Result<bool> {
        let (read, state) = (source.state.entry(index)?, &self.context.state);
        if index >= state.len() || state.entry(index)?.message != read.message {
            return Ok(false);
        }
        let turn = state.entry(index)?.turn;
        let is_read = |entry: &Change| [EXTRACTOR, HOOK].contains(&entry.writer.as_str());
        let is_newer = |entry: &Change| entry.turn > turn || entry.turn == turn && !is_read(entry);
        for (key, value, negated) in found {
            let key = full_key(key).map_err(Error::Slot)?;
            if !self.context.state.slots.of(&key).iter().any(is_newer) {
                let status = if *negated { Status::Negated } else { Status::Active };
                self.change(self.propose(&key, value, status, turn, HOOK).map_err(Error::Slot)?)?;
            }
        }
        Ok(true)
    }

    /// Ages the slots by the user message just added, and reads it unless it is a harness's output.
    pub(super) fn read_turn(&mut self, is_result: bool) -> Result<()> {
        let (engine, turn) = (self.context.engine.clone(), self.context.state.turn);
        self.change(self.context.state.slots.lapsed(&engine.rules, turn))?;
        if engine.settings.slots.is_empty() || is_result {
            return Ok(());
        }
        let state = &self.context.state;
        let newest = state.len() - 1;
        let before = newest.checked_sub(1).map(|index| state.entry(index)).transpose()?;
        let asked = before.filter(|entry| entry.message.role == Role::Assistant).map(|entry| entry.message.text());
        let chosen_last = |(slot, key): (usize, &String)| {
            let entry = state.slots.find(key, Status::Active)?;
            (entry.turn + 1 == turn && entry.writer == EXTRACTOR).then_some((slot, entry.value.as_str()))
        };
        let recent: Vec<_> = engine.extractor.keys().iter().enumerate().filter_map(chosen_last).collect();
        for finding in engine.extractor.read(&state.entry(newest)?.message.text(), asked.as_deref(), &recent) {
            let name = &engine.extractor.keys()[finding.slot];
            let is_filled = || self.context.state.slots.find(name, Status::Active).is_some();
            let status = match finding.stance {
                Stance::Chosen if finding.remark && is_filled() => Status::Pending,
                Stance::Chosen => Status::Active,
                Stance::Unsure => Status::Pending,
                Stance::Rejected if finding.value.is_empty() => Status::Revoked,
                Stance::Rejected => Status::Negated,
            };
            // A match too long to be a value is no fault of the message.
            self.change(self.propose(name, &finding.value, status, turn, EXTRACTOR).unwrap_or_default())?;
        }
        Ok(())
    }

    fn propose(
        &self,
        key: &str,
        value: &str,
        status: Status,
        turn: u32,
        writer: &str,
    ) -> Result<Option<Change>, String> {
        let engine = &self.context.engine;
        self.context.state.slots.propose(&engine.rules, key, &engine.redactor.apply(value), status, turn, writer)
    }

    fn change(&mut self, changes: impl IntoIterator<Item = Change>) -> Result<()> {
        changes.into_iter().try_for_each(|change| self.emit(Event::Slot(change)))
    }
}
