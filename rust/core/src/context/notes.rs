//! Writes the note for the newest message: slots that changed, and evicted turns that it asks about.

use rustc_hash::FxHashSet;

use super::Context;
use crate::error::Result;
use crate::extract::refers_back;
use crate::message::Role;
use crate::prompt::markers;
use crate::recall::{Index, answers, is_covered, quote};
use crate::slots::Status;
use crate::state::{Note, State};
use crate::text::{Passage, words};

/// How many hits are looked at: this many, or one for each `SHORT_LINE` tokens of a large note.
const HITS: usize = 24;
const SHORT_LINE: usize = 32;

impl Context {
    /// The newest user or tool message that no prompt has had.
    pub(super) fn note_target(&self) -> Result<Option<usize>> {
        let (state, first) = (&self.state, self.state.served.max(self.state.start()));
        let mut news = state.history.since(first)?.iter().enumerate().map(|(place, entry)| (first + place, entry));
        let found =
            news.rfind(|&(i, entry)| matches!(entry.message.role, Role::User | Role::Tool) && state.shows(i, entry));
        Ok(found.map(|(index, _)| index))
    }

    /// A line for each change that the prompt has not told of.
    pub(super) fn unsaid(&self) -> Result<String> {
        let mut replaced = FxHashSet::default();
        let changes = self.state.journal.since(self.state.changes_told)?.iter().rev().map(|logged| &logged.change);
        let lines = changes.filter_map(|change| {
            let (line, chooses) = (change.line()?, change.status == Status::Active && change.end.is_none());
            (!chooses || replaced.insert(&change.key)).then_some(line)
        });
        let mut lines: Vec<_> = lines.collect();
        lines.reverse();
        Ok(lines.join("\n"))
    }

    /// The note for message `index`, with at most `room` tokens of recalled text.
    pub(super) fn note(&self, index: usize, changes: &str, room: usize, similar: &[f32]) -> Result<Option<Note>> {
        let (engine, state) = (&self.engine, &self.state);
        let message = &state.entry(index)?.message;
        let (mut referent, mut quoted, mut recalled) = Default::default();
        if message.role == Role::User && state.start() > state.lead.len() {
            let query = message.text();
            referent = self.referent(&query)?;
            if room > 0 && words(&query).next().is_some() {
                let hits = self.hits(index, &query, similar, HITS.max(room / SHORT_LINE))?;
                (quoted, recalled) = quote(&query, &hits, room, &|text| engine.count(text));
            }
        }
        let [changes, referent, quoted] = [changes, &referent, &quoted].map(|text| engine.defused(text));
        let text = markers::note(&changes, &referent, &quoted);
        Ok((!text.is_empty()).then(|| Note { index, first_change: state.changes_told, text: text.into(), recalled }))
    }

    fn referent(&self, query: &str) -> Result<String> {
        let state = &self.state;
        let Some(entity) = state.slots.likely_entity().filter(|_| !state.window.slots.is_empty() && refers_back(query))
        else {
            return Ok(String::new());
        };
        let window = state.history.since(state.start())?;
        let in_window = window.iter().any(|entry| {
            entry.turn == entity.turn && entry.message.role == Role::User
                || entry.message.text().contains(&entity.value)
        });
        Ok(if in_window { String::new() } else { entity.statement() })
    }

    /// The evicted messages that match the query and that the prompt does not have, best first.
    fn hits(&self, newest: usize, query: &str, similar: &[f32], most: usize) -> Result<Vec<Passage<'_>>> {
        let state = &self.state;
        // Another thread may hold the shared index, or have taken it past this context.
        let (mut shared, mut own) = (self.index.try_lock().filter(|index| index.len() <= newest), Index::default());
        let index = shared.as_deref_mut().unwrap_or(&mut own);
        for (position, entry) in (index.len()..).zip(state.history.range(index.len()..newest)?) {
            let mut passage = entry.passage(position);
            if position < state.lead.len() {
                passage.text = "".into();
            }
            index.push(&passage);
        }
        // Similarities are to the last message, which is left out because nothing is more like it than itself.
        let similar = if similar.len() == newest + 1 { &similar[..newest] } else { &[] };
        let mut hits = Vec::new();
        for hit in index.search(query, state.start(), similar, most) {
            let passage = state.entry(hit)?.passage(hit);
            hits.push((is_in_prompt(state, query, &passage)?, passage));
        }
        // The "No." that the prompt has may answer another question than the one that is recalled.
        let is_needed = |reply| hits.iter().any(|(is_shown, question)| !is_shown && answers(reply, question));
        Ok(hits.iter().filter(|(is_shown, hit)| !is_shown || is_needed(hit)).map(|(_, hit)| hit.clone()).collect())
    }
}

fn is_in_prompt(state: &State, query: &str, passage: &Passage) -> Result<bool> {
    let quoting = state.notes.iter().filter(|note| note.recalled.contains(&passage.index));
    let notes: Vec<_> = quoting.map(|note| &*note.text).collect();
    Ok(passage.index < state.lead.len()
        || state.window.pinned.contains(&passage.index)
        || !notes.is_empty() && is_covered(query, passage, &notes)
        || state.window.summary.contains(passage.text.trim())
        || state.history.since(state.start())?.iter().any(|entry| entry.message.text() == passage.text))
}
