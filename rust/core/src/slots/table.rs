//! Holds the current entries of each key, and works out what a new statement changes.
//!
//! After "blue, not red, or maybe green", a key has three entries: one active, one negated and one pending. In general
//! a key holds at most one active or revoked value, one pending value, and several rejected values. They are separate
//! entries, so rejecting or considering one value never loses another.

use std::collections::BTreeSet;
use std::sync::Arc;

use rpds::RedBlackTreeMapSync;

use super::key::{CONSTRAINT, ENTITY};
use super::recency::Recency;
use super::{Action, Change, End, Lifetime, Rules, Status, full_key};
use crate::work::Work;

const MAX_VALUE_CHARS: usize = 1000;
/// Older rejections of a key remain only in the log, so that one key cannot use up the slots' share of the prompt.
const MAX_REJECTED: usize = 16;
/// For this many turns, an identifier outranks entities that are named after it. See `likely_entity`.
const IDENTIFIER_TURNS: u32 = 5;
/// "That one" is looked for among this many of the newest keys in each list.
const REFERABLE: usize = 256;

/// A clone shares all that has not changed, so a change costs the logarithm of the number of keys.
#[derive(Clone, Default)]
pub struct Table {
    // Ordered, because slots are rendered: hash order differs between workers and would defeat the prefix cache.
    keys: RedBlackTreeMapSync<Arc<str>, Vec<Change>>,
    recency: Recency,
}

impl Table {
    /// The change that a statement would make, if any. A revocation applies to whatever the key holds, so its `value`
    /// may be empty.
    pub fn propose(
        &self,
        rules: &Rules,
        key: &str,
        value: &str,
        status: Status,
        turn: u32,
        writer: &str,
    ) -> Result<Option<Change>, String> {
        let key = full_key(key)?;
        let chars = value.chars().count();
        if chars > MAX_VALUE_CHARS {
            return Err(format!("the value for {key} has {chars} characters but the limit is {MAX_VALUE_CHARS}"));
        }
        let rule = rules.decide(&key);
        // Revocations skip this check, so that a value admitted under earlier rules can still be withdrawn.
        if status != Status::Revoked && (rule.action == Action::Drop || value.trim().is_empty()) {
            return Ok(None);
        }
        let active = self.find(&key, Status::Active);
        let named = self.of(&key).iter().find(|entry| same(&entry.value, value));
        let counts_turns = matches!(rule.lifetime, Lifetime::Turns(_));
        let (value, status) = match (status, named.map(|entry| entry.status)) {
            (Status::Active, _) if active.is_some_and(|e| e.value == value && !(counts_turns && e.turn < turn)) => {
                return Ok(None);
            }
            // An unconfirmed mention of a known value does not change its status, and neither does a second rejection.
            (Status::Pending, Some(_)) | (Status::Negated, Some(Status::Negated | Status::Revoked)) => return Ok(None),
            (Status::Negated, Some(Status::Active)) if key.starts_with(CONSTRAINT) => (value, Status::Revoked),
            (Status::Revoked, _) => match active.or_else(|| self.find(&key, Status::Pending)) {
                Some(held) => (held.value.as_str(), status),
                None => return Ok(None),
            },
            _ => (value, status),
        };
        Ok(Some(Change {
            value: value.to_owned(),
            status,
            turn,
            writer: writer.to_owned(),
            old: active.map(|entry| entry.value.clone()),
            archived: rule.action != Action::Keep,
            end: None,
            key,
        }))
    }

    /// The rules only say where the key is listed. They have no say in what the change does.
    pub fn apply(&mut self, rules: &Rules, change: &Change) {
        let mut entries = self.of(&change.key).to_vec();
        entries.retain(|entry| !displaces(change, entry));
        if change.end.is_none() {
            let mut rejected = entries.iter().enumerate().filter(|(_, entry)| entry.status == Status::Negated);
            if let (Status::Negated, Some((oldest, _))) = (change.status, rejected.nth_back(MAX_REJECTED - 1)) {
                entries.remove(oldest);
            }
            let place = entries.partition_point(|entry| entry.status <= change.status);
            entries.insert(place, Change { old: None, ..change.clone() });
        }
        let key: Arc<str> = change.key.as_str().into();
        self.recency.replace(rules, &key, self.keys.get(&key).map_or(&[], Vec::as_slice), &entries);
        if entries.is_empty() {
            self.keys.remove_mut(&key);
        } else {
            self.keys.insert_mut(key, entries);
        }
    }

    /// Completes a table that was collected from its entries.
    pub fn list_under(&mut self, rules: &Rules) {
        self.keys.iter().for_each(|(key, entries)| self.recency.replace(rules, key, &[], entries));
    }

    /// The changes that end entries whose lifetime has run out. An entry written at turn `t` to last `n` turns is gone
    /// at turn `t + n`.
    pub fn lapsed(&self, rules: &Rules, turn: u32) -> Vec<Change> {
        // An entry written before the first turn ages as if it were written in that turn.
        let is_over = |lifetime, written: u32| matches!(lifetime, Lifetime::Turns(turns) if turn.saturating_sub(written.max(1)) >= turns);
        let keys = rules.lifetimes().filter(|&(_, lifetime)| is_over(lifetime, 0)).flat_map(|(rule, lifetime)| {
            self.recency
                .under(rule)
                .flat_map(move |list| list.rev().take_while(move |&(written, _)| is_over(lifetime, written)))
        });
        let over = self.of_keys(keys).filter(|entry| is_over(rules.decide(&entry.key).lifetime, entry.turn));
        over.map(|entry| self.ending(entry, End::Lifetime, turn)).collect()
    }

    /// The changes that end every entry whose lifetime is the task.
    pub fn end_task(&self, rules: &Rules, turn: u32) -> Vec<Change> {
        self.with_lifetime(rules, Lifetime::Task).map(|entry| self.ending(entry, End::Task, turn)).collect()
    }

    /// What a change that was made to another table does to this one, at `turn`. One that ends or withdraws what a key
    /// held there does so to what it holds here.
    pub fn redone(&self, change: &Change, turn: u32) -> Vec<Change> {
        let active = self.find(&change.key, Status::Active);
        let moved = Change { turn, old: active.map(|entry| entry.value.clone()), ..change.clone() };
        match (change.end, change.status) {
            (Some(end), _) => self.of(&change.key).iter().map(|entry| self.ending(entry, end, turn)).collect(),
            (None, Status::Revoked) => {
                let held = active.or_else(|| self.find(&change.key, Status::Pending));
                held.map(|held| Change { value: held.value.clone(), ..moved }).into_iter().collect()
            }
            (None, _) => vec![moved],
        }
    }

    /// The entries that outlive the session, of these full keys or else of all, as changes to apply to the next
    /// session's empty table.
    pub fn lasting(&self, rules: &Rules, keys: Option<&BTreeSet<&str>>) -> Vec<Change> {
        let carried = |entry: &Change| Change { turn: 0, ..entry.clone() };
        let Some(keys) = keys else { return self.with_lifetime(rules, Lifetime::Forever).map(carried).collect() };
        let lasting = keys.iter().filter(|key| rules.decide(key).lifetime == Lifetime::Forever);
        lasting.flat_map(|key| self.of(key)).map(carried).collect()
    }

    /// How many keys it has.
    pub fn len(&self) -> usize {
        self.keys.size()
    }

    /// Every entry, archived ones included, by key and then by status.
    pub fn entries(&self) -> impl Iterator<Item = &Change> {
        Work::count(|work| work.listed_slots += self.len());
        self.keys.values().flatten()
    }

    /// The entry of a full key that has this status.
    pub fn find(&self, key: &str, status: Status) -> Option<&Change> {
        self.of(key).iter().find(|entry| entry.status == status)
    }

    /// The entity that "that one" most likely refers to. It is the one named last, unless an identifier (a value with
    /// three or more digits) was named shortly before: the later entity is then probably that item's colour or size.
    pub fn likely_entity(&self, rules: &Rules) -> Option<&Change> {
        let is_entity = |entry: &&Change| entry.status == Status::Active && entry.key.starts_with(ENTITY);
        self.newest_shown(rules, REFERABLE).filter(is_entity).max_by_key(|entry| {
            let digits = entry.value.bytes().filter(u8::is_ascii_digit).count();
            (entry.turn.saturating_add(if digits >= 3 { IDENTIFIER_TURNS } else { 0 }), digits)
        })
    }

    /// The values that a summary must not lose or contradict, each with whether the user turned it down.
    pub fn facts(&self) -> Vec<(&str, bool)> {
        let settled = self.entries().filter(|entry| !entry.archived && entry.status != Status::Pending);
        settled.map(|entry| (entry.value.as_str(), entry.status != Status::Active)).collect()
    }

    /// The entries of a full key.
    pub fn of(&self, key: &str) -> &[Change] {
        self.keys.get(key).map_or(&[], Vec::as_slice)
    }

    /// The entries that prompts may show, of the `most` newest keys in each list of `Recency`.
    pub(super) fn newest_shown(&self, rules: &Rules, most: usize) -> impl Iterator<Item = &Change> + use<'_> {
        let newest = rules.lifetimes().flat_map(|(rule, _)| self.recency.under(rule)).flat_map(|list| list.take(most));
        self.of_keys(newest).filter(|entry| !entry.archived)
    }

    fn with_lifetime(&self, rules: &Rules, lifetime: Lifetime) -> impl Iterator<Item = &Change> + use<'_> {
        let chosen = rules.lifetimes().filter(|&(_, own)| own == lifetime);
        self.of_keys(chosen.flat_map(|(rule, _)| self.recency.under(rule)).flatten())
    }

    /// The entries of keys that `Recency` lists, in the order of `entries`.
    fn of_keys<'a>(&'a self, keys: impl Iterator<Item = (u32, &'a str)>) -> std::vec::IntoIter<&'a Change> {
        let keys: BTreeSet<_> = keys.map(|(_, key)| key).collect();
        Work::count(|work| work.listed_slots += keys.len());
        keys.into_iter().flat_map(|key| self.of(key)).collect::<Vec<_>>().into_iter()
    }

    fn ending(&self, entry: &Change, end: End, turn: u32) -> Change {
        let old = self.find(&entry.key, Status::Active).map(|active| active.value.clone());
        Change { turn, writer: "rule".into(), old, end: Some(end), ..entry.clone() }
    }
}

/// Rebuilds a table from its `entries`. It needs `list_under` before it is used.
impl FromIterator<Change> for Table {
    fn from_iter<I: IntoIterator<Item = Change>>(entries: I) -> Self {
        let entries: Vec<_> = entries.into_iter().collect();
        let keys = entries.chunk_by(|a, b| a.key == b.key).map(|own| (own[0].key.as_str().into(), own.to_vec()));
        Self { keys: keys.collect(), recency: Recency::default() }
    }
}

/// Whether applying `change` removes this existing entry of the same key.
fn displaces(change: &Change, entry: &Change) -> bool {
    same(&entry.value, &change.value)
        || change.end.is_none()
            && match change.status {
                Status::Active | Status::Revoked => entry.status != Status::Negated,
                Status::Pending => entry.status == Status::Pending,
                Status::Negated => false,
            }
}

fn same(a: &str, b: &str) -> bool {
    a.trim().chars().flat_map(char::to_lowercase).eq(b.trim().chars().flat_map(char::to_lowercase))
}
