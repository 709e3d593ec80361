//! What the locality analysis knows about a value in a template: where it may have come from, and which constants it
//! may hold.

use std::collections::BTreeSet;

use minijinja::Value;

/// A sequence or a text that has an item for each of many messages, such as `messages` itself.
pub const LIST: u8 = 1;
/// A message, or anything taken from one but its role.
pub const DATA: u8 = 2;
/// A position among the messages, or a count of them.
pub const POSITION: u8 = 4;
pub const NAMESPACE: u8 = 8;
/// A slice or a transformation of a text, or anything that depends on one. It may differ between two messages of the
/// same kind.
pub const DERIVED: u8 = 16;

/// Everything that a value may be, over all the paths through the template.
#[derive(Clone, Default, PartialEq)]
pub struct Taint {
    pub flags: u8,
    /// The largest absolute value among the constant numbers that it may be.
    pub size: u64,
    /// The constant strings that it may be or hold.
    pub strings: BTreeSet<String>,
    /// The namespace attributes that it was computed from.
    pub sources: BTreeSet<String>,
}

impl Taint {
    pub fn of(flags: u8) -> Self {
        Self { flags, ..Self::default() }
    }

    pub fn constant(value: &Value) -> Self {
        let size = if value.is_number() { value.as_i64().map_or(u64::MAX, i64::unsigned_abs) } else { 0 };
        Self { size, strings: value.as_str().map(str::to_owned).into_iter().collect(), ..Self::default() }
    }

    /// Whether any of `flags` is set.
    pub fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    pub fn join(mut self, other: Self) -> Self {
        self.flags |= other.flags;
        self.size = self.size.max(other.size);
        self.strings.extend(other.strings);
        self.sources.extend(other.sources);
        self
    }

    /// The taint of one item of this value. An item of a `LIST` is `DATA`.
    pub fn item(mut self) -> Self {
        if self.has(LIST) {
            self.flags = self.flags & !LIST | DATA;
        }
        self
    }
}
