//! What the reading of a template knows of a value.

use std::collections::BTreeSet;

use minijinja::Value;

/// A sequence, or a text, with an item for each of many messages.
pub const LIST: u8 = 1;
/// A message, or anything taken from one but its role.
pub const DATA: u8 = 2;
/// A position among the messages, or a count of them.
pub const POSITION: u8 = 4;
pub const NAMESPACE: u8 = 8;
/// A piece or a reworking of a text, or whatever depends on one. Two messages of one kind may differ in it.
pub const DERIVED: u8 = 16;

/// What a value may be.
#[derive(Clone, Default, PartialEq)]
pub struct Taint {
    pub flags: u8,
    /// The size of the largest constant number that it may be.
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

    /// One item of this value.
    pub fn item(mut self) -> Self {
        if self.has(LIST) {
            self.flags = self.flags & !LIST | DATA;
        }
        self
    }
}
