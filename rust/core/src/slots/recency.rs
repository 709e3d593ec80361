//! Lists the keys of each rule by when they were written.
//!
//! Under one rule, the oldest entries lapse first and the newest have the highest priority in a prompt. So a turn finds
//! the keys that matter to it at the two ends of these lists, however many lie between.

use std::cmp::Reverse;
use std::sync::Arc;

use rpds::RedBlackTreeSetSync;

use super::{Change, Rules};

/// The place of a rule, the turn of an entry, and its key.
#[derive(Clone, Default)]
pub(super) struct Recency(RedBlackTreeSetSync<(usize, Reverse<u32>, Arc<str>)>);

impl Recency {
    /// Notes that a key's entries were `old` and are now `new`.
    pub fn replace(&mut self, rules: &Rules, key: &Arc<str>, old: &[Change], new: &[Change]) {
        let rule = rules.position(key);
        for entry in old {
            self.0.remove_mut(&(rule, Reverse(entry.turn), key.clone()));
        }
        new.iter().for_each(|entry| self.0.insert_mut((rule, Reverse(entry.turn), key.clone())));
    }

    /// The turn and the key of the entries under the rule at this place, newest first.
    pub fn under(&self, rule: usize) -> impl DoubleEndedIterator<Item = (u32, &str)> {
        let first = |rule| (rule, Reverse(u32::MAX), Arc::default());
        self.0.range(first(rule)..first(rule + 1)).map(|(_, Reverse(turn), key)| (*turn, &**key))
    }
}
