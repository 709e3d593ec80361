//! Writes the slot table into the frozen block, within a token limit.
//!
//! When the entries do not all fit, decay helps to decide which are left out. Those that remain are always written in
//! key order.

use std::cmp::Reverse;

use super::key::CONSTRAINT;
use super::{Change, Rules, Status, Table};

/// The tokens of a key, a value and what parts them.
const SHORTEST_LINE: usize = 3;

impl Table {
    pub fn render(&self, rules: &Rules, turn: u32, limit: usize, count: &dyn Fn(&str) -> usize) -> String {
        let candidates = self.newest_shown(rules, limit / SHORTEST_LINE + 1);
        let mut lines: Vec<_> = candidates.enumerate().map(|(place, e)| (place, e, e.statement())).collect();
        let whole = join(&lines);
        if whole.is_empty() || count(&whole) <= limit {
            return whole;
        }
        lines.sort_by_cached_key(|(_, entry, _)| {
            let weight = rules.decide(&entry.key).weight(turn.saturating_sub(entry.turn));
            let binds = entry.key.starts_with(CONSTRAINT);
            // Once a key has an active value, its other entries matter little.
            let superseded = entry.status != Status::Active && self.find(&entry.key, Status::Active).is_some();
            Reverse((entry.status != Status::Pending, !superseded, weight, binds, entry.turn, Reverse(entry.status)))
        });
        // Each line is charged for a line break. The last line has none, hence the extra token.
        let mut room = limit.saturating_add(1);
        lines.retain(|(_, _, line)| room.checked_sub(count(line) + 1).inspect(|&left| room = left).is_some());
        // The joined text may have more tokens than the sum of its lines, so check it and drop more if needed.
        loop {
            let text = join(&lines);
            if count(&text) <= limit || lines.pop().is_none() {
                return text;
            }
        }
    }
}

fn join(lines: &[(usize, &Change, String)]) -> String {
    let mut lines: Vec<_> = lines.iter().collect();
    lines.sort_by_key(|(place, ..)| place);
    lines.iter().map(|(.., line)| line.as_str()).collect::<Vec<_>>().join("\n")
}
