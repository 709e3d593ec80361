//! Lists the keys of alike entries by when they were written.
//!
//! Entries are alike if they have the same rule and status, and are all constraints or all not. Among those, the oldest
//! lapse first and the newest have the highest priority in a prompt. So a turn finds the keys that matter to it at the
//! two ends of these lists, however many lie between.

use std::cmp::Reverse;
use std::sync::Arc;

use rpds::RedBlackTreeSetSync;

use super::key::CONSTRAINT;
use super::{Change, Rules};

/// Four statuses, each for constraints and for other keys.
const LISTS_A_RULE: usize = 8;

/// The number of a list, the turn of an entry, and its key.
#[derive(Clone, Default)]
pub(super) struct Recency(RedBlackTreeSetSync<(usize, Reverse<u32>, Arc<str>)>);

impl Recency {
    /// Notes that a key's entries were `old` and are now `new`.
    pub fn replace(&mut self, rules: &Rules, key: &Arc<str>, old: &[Change], new: &[Change]) {
        let first = rules.position(key) * LISTS_A_RULE + usize::from(key.starts_with(CONSTRAINT));
        let item = |entry: &Change| (first + 2 * entry.status as usize, Reverse(entry.turn), key.clone());
        for entry in old {
            self.0.remove_mut(&item(entry));
        }
        new.iter().for_each(|entry| self.0.insert_mut(item(entry)));
    }

    /// The lists of the rule at this place. Each has the turn and the key of its entries, newest first.
    pub fn under(&self, rule: usize) -> impl Iterator<Item = impl DoubleEndedIterator<Item = (u32, &str)>> {
        (rule * LISTS_A_RULE..(rule + 1) * LISTS_A_RULE).map(|list| {
            let first = |list| (list, Reverse(u32::MAX), Arc::default());
            self.0.range(first(list)..first(list + 1)).map(|(_, Reverse(turn), key)| (*turn, &**key))
        })
    }
}
