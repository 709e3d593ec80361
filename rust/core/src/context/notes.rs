//! Writes what follows the newest message: the slots that changed, and the evicted text that it asks about.

use memchr::memmem;
use rustc_hash::FxHashSet;

use super::Context;
use super::indexed::Indexed;
use crate::compaction::{turn_bytes, typical_turn};
use crate::error::Result;
use crate::extract::refers_back;
use crate::message::{Role, call_name};
use crate::prompt::{markers, mask_of};
use crate::recall::{Intent, Query, Quotation, Scope, quote};
use crate::settings::Limits;
use crate::slots::Status;
use crate::state::{Event, Extra, Note};
use crate::text::is_question;

/// How many hits are looked at: this many, or one for each `SHORT_LINE` tokens of room.
const HITS: usize = 24;
const SHORT_LINE: usize = 16;
/// A question that is not plainly about the past may recall as much as this many turns have.
const TURNS_RECALLED: usize = 6;
/// About what a note's tags, title and closing words take.
const NOTE_FRAME: usize = 36;
/// The most bytes of a question that a note repeats.
const SHORT_QUESTION: usize = 240;

/// Recall of up to this many tokens stays for the epoch, since withdrawing it would cost the cache more than it frees.
pub(super) fn lasting_recall(limits: &Limits) -> usize {
    (limits.room / 10).min(300)
}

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

    /// The events that put `changes` and the `quoted` text after message `index`.
    pub(super) fn note(&self, index: usize, changes: &str, quoted: Quotation, limits: &Limits) -> Result<Vec<Event>> {
        let (engine, state) = (&self.engine, &self.state);
        let entry = state.entry(index)?;
        let refers = entry.is_request() && state.start() > state.lead.len();
        let referent = if refers { self.referent(&entry.message.text())? } else { String::new() };
        let is_lasting = quoted.tokens <= lasting_recall(limits);
        let (lasting, passing) =
            if is_lasting { (quoted, Quotation::default()) } else { (Quotation::default(), quoted) };

        let [changes, referent, recalled] = [changes, &referent, &lasting.text].map(|text| engine.defused(text));
        let has_quotes = lasting.tokens + passing.tokens > 0;
        let question = if has_quotes { self.repeated_question(index) } else { String::new() };
        let text = markers::note(&changes, &referent, &recalled, &question);
        let note = |text: String| Note {
            index,
            first_change: state.changes_told,
            text: text.into(),
            recalled: lasting.recalled.clone(),
        };
        let extra = || {
            let text = markers::note("", "", &engine.defused(&passing.text), &question).into();
            Extra { index, text, tokens: passing.tokens + self.note_frame(index), recalled: passing.recalled.clone() }
        };
        let events =
            [(!text.is_empty()).then(|| Event::Note(note(text))), (!is_lasting).then(|| Event::Extra(extra()))];
        Ok(events.into_iter().flatten().collect())
    }

    /// About the tokens that a note on message `index` has beside what it recalls.
    pub(super) fn note_frame(&self, index: usize) -> usize {
        NOTE_FRAME + self.engine.count(&self.repeated_question(index))
    }

    /// The text of message `index` if it is a user's short question, and otherwise nothing.
    fn repeated_question(&self, index: usize) -> String {
        let text = self.state.entry(index).ok().filter(|entry| entry.is_request()).map(|entry| entry.message.text());
        let question = text.as_deref().map(str::trim).filter(|text| text.len() <= SHORT_QUESTION && is_question(text));
        self.engine.defused(question.unwrap_or_default()).into_owned()
    }

    fn referent(&self, query: &str) -> Result<String> {
        let state = &self.state;
        let refers = !state.window.slots.is_empty() && refers_back(query);
        let Some(entity) = refers.then(|| state.slots.likely_entity(&self.engine.rules)).flatten() else {
            return Ok(String::new());
        };
        let window = state.history.since(state.start())?;
        let in_window = window.iter().any(|entry| {
            entry.turn == entity.turn && entry.message.role == Role::User
                || entry.message.text().contains(&entity.value)
        });
        Ok(if in_window { String::new() } else { entity.statement() })
    }

    /// What the newest request, or else the step that ends in message `target`, recalls within `room` tokens.
    pub(super) fn recall(&self, target: usize, room: usize, limits: &Limits, similar: &[f32]) -> Result<Quotation> {
        let (engine, state) = (&self.engine, &self.state);
        let has_lost = state.start() > state.lead.len() || !state.window.masks.is_empty();
        if !has_lost || room.min(limits.recall) == 0 {
            return Ok(Quotation::default());
        }
        let (first, query) = self.query(target)?;
        let (room, is_wide) = self.allowance(query.intent, room, limits)?;

        // Another thread may hold the shared index.
        let (mut shared, mut own) = (self.index.try_lock(), Indexed::default());
        let index = shared.as_deref_mut().unwrap_or(&mut own).up_to(state, first)?;
        let is_gone = |message: usize| match message < state.start() {
            true => message >= state.lead.len() && state.window.pinned.binary_search(&message).is_err(),
            false => {
                message < state.window.masked
                    && state.entry(message).is_ok_and(|entry| mask_of(&state.window, message, entry).is_some())
            }
        };
        // Similarities are to the last message, which is left out because nothing is more like it than itself.
        let similar = if similar.len() == first + 1 { &similar[..first] } else { &[] };
        // A limit that the application set is spent in full on every guess, so then only matches are recalled.
        let scope = Scope { is_gone: &is_gone, similar, is_wide, may_guess: engine.settings.recall_tokens.is_none() };
        let mut groups = index.search(&query, &scope, HITS.max(room / SHORT_LINE));
        groups.retain(|group| !group.iter().any(|hit| state.window.memory.statements.cancels(hit.message)));
        if groups.is_empty() {
            return Ok(Quotation::default());
        }
        let shown = state.present()?.filter(|&(index, _)| !is_gone(index)).map(|(_, entry)| entry.text());
        let shown: FxHashSet<_> = shown.collect();
        let notes = state.notes.iter().map(|note| &*note.text).chain(state.extras.iter().map(|extra| &*extra.text));
        let written = notes.chain(state.window.sections.iter().map(|section| section.text.as_str()));
        let written = written.collect::<Vec<_>>().join("\0");
        let is_shown = |text: &str| shown.contains(text) || memmem::find(written.as_bytes(), text.as_bytes()).is_some();
        quote(&query, &groups, &|message| Ok(state.entry(message)?.passage(message)), &is_shown, room, &|text| {
            engine.count(text)
        })
    }

    /// How much of `room` a query may use, and whether the turns are long.
    fn allowance(&self, intent: Intent, room: usize, limits: &Limits) -> Result<(usize, bool)> {
        let (lasting, is_set) = (lasting_recall(limits), self.engine.settings.recall_tokens.is_some());
        let long_turn = 2 * lasting / 3 + 100;
        // Turns of fewer bytes than that have fewer tokens too, which spares most questions the counting.
        let is_counted = intent == Intent::Mention
            || !matches!(intent, Intent::Passing | Intent::Step) && turn_bytes(&self.state)? > long_turn;
        let turn = if is_counted { typical_turn(&self.engine, &self.state)? } else { 0 };
        let wanted = match intent {
            Intent::Step => lasting.min(limits.recall),
            // A limit that the application set is for every turn.
            _ if is_set => limits.recall,
            // A compaction frees no more than the limit for it, but what is free anyway costs no other text its place.
            Intent::Past | Intent::Named => room,
            Intent::Mention | Intent::Question => (TURNS_RECALLED * turn).clamp(lasting, limits.recall),
            Intent::Passing => lasting,
        };
        Ok((wanted.min(room), turn > long_turn))
    }

    /// The query for a prompt whose newest message is `target`, and the first message that is part of the query.
    fn query(&self, target: usize) -> Result<(usize, Query)> {
        let state = &self.state;
        let unserved = state.served.max(state.start()).min(target);
        let recent = (unserved..target + 1).zip(state.history.range(unserved..target + 1)?);
        if let Some((index, request)) = recent.into_iter().rfind(|(_, entry)| entry.is_request()) {
            let before = index.checked_sub(1).map(|index| state.entry(index)).transpose()?;
            let is_reply = before.is_some_and(|entry| is_question(entry.text().trim_end()));
            return Ok((index, Query::of_user(&request.message.text(), is_reply)));
        }
        let result = state.entry(target)?;
        let asked =
            result.call.map_or(target.saturating_sub(1), |call| call.message as usize).max(unserved.saturating_sub(1));
        let call = result.call.and_then(|call| state.entry(asked).ok()?.message.calls().get(usize::from(call.place)));
        if call.and_then(call_name) == Some(markers::RESULT_TOOL) {
            // The model has just been given what it was looking for.
            return Ok((asked, Query::of_step(&[])));
        }
        // A short result, such as an error, says what is missing. A long one only has its own content.
        let outcome = Some(result.text()).filter(|text| text.len() <= 400).unwrap_or_default();
        Ok((asked, Query::of_step(&[&state.entry(asked)?.passage(asked).text, &outcome])))
    }
}
