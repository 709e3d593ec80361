//! Takes the newest messages back, and with them whatever was derived from them.

use std::sync::Arc;

use super::{Cause, State, TimedChange, TrimmedList, Window};
use crate::error::Result;
use crate::slots::{End, Rules, Table};

/// The writers of slot changes that were read from a message.
pub const EXTRACTOR: &str = "extractor";
pub const HOOK: &str = "hook";

impl Window {
    /// Forgets what was chosen for the messages from `to` on, since others will take their places. No prompt shows this
    /// window again, but the next compaction starts from it.
    fn rewind(&mut self, to: usize) {
        (self.kept, self.ends_turn) = (to, false);
        self.task.retain(|&index| index < to);
        self.whole.retain(|&index| index < to);
        self.hidden.retain(|hidden| hidden.index < to);
        // Results that were old are now the newest, so the masks are chosen anew.
        if to <= self.masked {
            (self.masked, self.masks) = (0, Vec::new());
        }
    }
}

impl State {
    pub(super) fn rewind(&mut self, rules: &Rules, to: usize) -> Result<()> {
        let history = self.history.clone();
        let kept = history.range(0..to)?;
        // A state from a checkpoint is refused here even if `to` is 0, because the slots need the whole journal too.
        history.since(0)?;
        (self.turn, self.open_calls) = (0, Arc::default());
        for (index, entry) in kept.iter().enumerate() {
            self.link(index, &entry.message, None)?;
        }
        self.steps = kept.iter().rev().map(|entry| entry.step).find(|&step| step > 0).unwrap_or(0);
        self.history.truncate(to);
        self.roles.truncate(to);
        self.marks.truncate(to);
        self.followed = None;
        self.rewrites = self.rewrites.wrapping_add(1);
        Arc::make_mut(&mut self.pins).retain(|&pin| pin < to);
        // While any message of a call stays, repeating the call must not add that one again.
        Arc::make_mut(&mut self.receipts).retain_mut(|receipt| {
            let stays = receipt.start < to || receipt.end <= to;
            receipt.end = receipt.end.min(to);
            stays
        });
        Arc::make_mut(&mut self.extras).retain(|extra| extra.index < to);
        let before_cut = self.after_withdrawn.iter().filter(|range| range.start < to);
        self.after_withdrawn = before_cut.map(|range| range.start..range.end.min(to)).collect();
        self.lead.truncate(to);
        if to < self.served {
            self.served = to;
            self.next_epoch(Cause::Rewind);
        }

        let notes = self.notes.partition_point(|note| note.index < to);
        self.changes_told = self.notes.get(notes).map_or(self.changes_told, |note| note.first_change);
        self.notes.truncate(notes);
        self.rewind_slots(rules)?;

        Arc::make_mut(&mut self.awaited).retain(|request| request.end <= to);
        Arc::make_mut(&mut self.written).retain(|written| written.request.end <= to);
        if self.asked > to {
            let ends = self
                .awaited
                .iter()
                .chain(self.written.iter().map(|written| &written.request))
                .map(|request| request.end);
            self.asked = ends.max().unwrap_or_default();
        }
        if to < self.window.kept {
            self.stale = Some(Cause::Rewind);
            if to <= self.window.start {
                (self.window, self.pinned) = (Arc::new(Window::default()), Arc::default());
            } else {
                Arc::make_mut(&mut self.window).rewind(to);
            }
        }
        Ok(())
    }

    /// What was read from the dropped turns, or lapsed in them, is undone. What the application did in them is done
    /// again in the last turn that stays.
    fn rewind_slots(&mut self, rules: &Rules) -> Result<()> {
        let (before, told) = (self.journal.clone(), self.changes_told);
        let before = before.since(0)?;
        if before.iter().all(|logged| logged.change.turn <= self.turn) {
            return Ok(());
        }
        (self.slots, self.journal, self.changes_told) = (Table::default(), TrimmedList::default(), 0);
        for (place, TimedChange { change, millis }) in before.iter().enumerate() {
            let is_derived = [EXTRACTOR, HOOK].contains(&change.writer.as_str()) || change.end == Some(End::Lifetime);
            let changes = match () {
                () if change.turn <= self.turn => vec![change.clone()],
                () if is_derived => Vec::new(),
                () => self.slots.redone(change, self.turn),
            };
            self.changes_told += if place < told { changes.len() } else { 0 };
            for change in changes {
                self.slots.apply(rules, &change);
                self.journal.push(TimedChange { change, millis: *millis });
            }
        }
        Ok(())
    }
}
