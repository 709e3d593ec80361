//! Holds the current entries of each key, and works out what a new statement changes.
//!
//! After "blue, not red, or maybe green", a key has three entries: one active, one negated and one pending. In general
//! a key holds at most one active or revoked value, one pending value, and several rejected values. They are separate
//! entries, so rejecting or considering one value never loses another.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::key::ENTITY;
use super::{Action, Change, End, Lifetime, Rules, Status, full_key};

const MAX_VALUE_CHARS: usize = 1000;
/// Older rejections of a key remain only in the log, so that one key cannot use up the slots' share of the prompt.
const MAX_REJECTED: usize = 16;
/// For this many turns, an identifier outranks entities that are named after it. See `likely_entity`.
const IDENTIFIER_TURNS: u32 = 5;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    // Ordered, because slots are rendered: hash order differs between workers and would defeat the prefix cache.
    keys: Arc<BTreeMap<Arc<str>, Arc<Vec<Change>>>>,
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
            (Status::Negated, Some(Status::Active)) if key.starts_with("constraint.") => (value, Status::Revoked),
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

    pub fn apply(&mut self, change: &Change) {
        let keys = Arc::make_mut(&mut self.keys);
        let entries = Arc::make_mut(keys.entry(change.key.as_str().into()).or_default());
        entries.retain(|entry| !displaces(change, entry));
        if change.end.is_none() {
            let mut rejected = entries.iter().enumerate().filter(|(_, entry)| entry.status == Status::Negated);
            if let (Status::Negated, Some((oldest, _))) = (change.status, rejected.nth_back(MAX_REJECTED - 1)) {
                entries.remove(oldest);
            }
            let place = entries.partition_point(|entry| entry.status <= change.status);
            entries.insert(place, Change { old: None, ..change.clone() });
        } else if entries.is_empty() {
            keys.remove(change.key.as_str());
        }
    }

    /// The changes that end entries whose lifetime has run out. An entry written at turn `t` to last `n` turns is gone
    /// at turn `t + n`.
    pub fn lapsed(&self, rules: &Rules, turn: u32) -> Vec<Change> {
        if !rules.any_lifetime(|lifetime| matches!(lifetime, Lifetime::Turns(_))) {
            return Vec::new();
        }
        self.ending(End::Lifetime, turn, |entry| match rules.decide(&entry.key).lifetime {
            // An entry written before the first turn ages as if it were written in that turn.
            Lifetime::Turns(turns) => turn.saturating_sub(entry.turn.max(1)) >= turns,
            _ => false,
        })
    }

    /// The changes that end every entry whose lifetime is the task.
    pub fn end_task(&self, rules: &Rules, turn: u32) -> Vec<Change> {
        self.ending(End::Task, turn, |entry| rules.decide(&entry.key).lifetime == Lifetime::Task)
    }

    /// The entries that outlive the session, as changes to apply to the next session's empty table.
    pub fn lasting(&self, rules: &Rules) -> Vec<Change> {
        let lasts = |entry: &&Change| rules.decide(&entry.key).lifetime == Lifetime::Forever;
        self.entries().filter(lasts).map(|entry| Change { turn: 0, ..entry.clone() }).collect()
    }

    /// Every entry, archived ones included, by key and then by status.
    pub fn entries(&self) -> impl Iterator<Item = &Change> {
        self.keys.values().flat_map(|entries| entries.iter())
    }

    /// The entry of a full key that has this status.
    pub fn find(&self, key: &str, status: Status) -> Option<&Change> {
        self.of(key).iter().find(|entry| entry.status == status)
    }

    /// The entity that "that one" most likely refers to. It is the one named last, unless an identifier (a value with
    /// three or more digits) was named shortly before: the later entity is then probably that item's colour or size.
    pub fn likely_entity(&self) -> Option<&Change> {
        self.shown().filter(|entry| entry.status == Status::Active && entry.key.starts_with(ENTITY)).max_by_key(
            |entry| {
                let digits = entry.value.bytes().filter(u8::is_ascii_digit).count();
                (entry.turn.saturating_add(if digits >= 3 { IDENTIFIER_TURNS } else { 0 }), digits)
            },
        )
    }

    /// The values that a summary must not lose or contradict, each with whether the user turned it down.
    pub fn facts(&self) -> Vec<(&str, bool)> {
        let settled = self.shown().filter(|entry| entry.status != Status::Pending);
        settled.map(|entry| (entry.value.as_str(), entry.status != Status::Active)).collect()
    }

    pub(super) fn shown(&self) -> impl Iterator<Item = &Change> {
        self.entries().filter(|entry| !entry.archived)
    }

    fn of(&self, key: &str) -> &[Change] {
        self.keys.get(key).map_or(&[], |entries| entries.as_slice())
    }

    fn ending(&self, end: End, turn: u32, ends: impl Fn(&Change) -> bool) -> Vec<Change> {
        let ended = |entry: &Change| Change {
            turn,
            writer: "rule".into(),
            old: self.find(&entry.key, Status::Active).map(|active| active.value.clone()),
            end: Some(end),
            ..entry.clone()
        };
        self.entries().filter(|entry| ends(entry)).map(ended).collect()
    }
}

/// Rebuilds a table from its `entries`.
impl FromIterator<Change> for Table {
    fn from_iter<I: IntoIterator<Item = Change>>(entries: I) -> Self {
        let mut keys = BTreeMap::<Arc<str>, Arc<Vec<Change>>>::new();
        for entry in entries {
            Arc::make_mut(keys.entry(entry.key.as_str().into()).or_default()).push(entry);
        }
        Self { keys: keys.into() }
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
