//! Takes the newest messages back, and with them whatever was derived from them.

use std::sync::Arc;

use super::{Cause, State, TimedChange, Window};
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
        Arc::make_mut(&mut self.receipts).retain(|receipt| receipt.end <= to);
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

    /// What the application wrote stays. What was read from the dropped turns, or lapsed in them, is undone.
    fn rewind_slots(&mut self, rules: &Rules) -> Result<()> {
        let stays = |logged: &&TimedChange| {
            let change = &logged.change;
            let derived = [EXTRACTOR, HOOK].contains(&change.writer.as_str()) || change.end == Some(End::Lifetime);
            change.turn <= self.turn || !derived
        };
        let journal = self.journal.since(0)?;
        if journal.iter().all(|logged| stays(&logged)) {
            return Ok(());
        }
        self.changes_told = journal.iter().take(self.changes_told).filter(stays).count();
        self.slots = Table::default();
        journal.iter().filter(stays).for_each(|logged| self.slots.apply(rules, &logged.change));
        self.journal = journal.iter().filter(stays).cloned().collect();
        Ok(())
    }
}
