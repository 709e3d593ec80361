//! A change to a slot, and the line that tells the model about it.
//!
//! A value must not be able to imitate another line or status. So every value is quoted, except an active one that has
//! no quote or line break.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::key::{ENTITY, needs_quotes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Active,
    /// Mentioned, but not yet chosen or rejected.
    Pending,
    /// The user rejected the value.
    Negated,
    /// The value was active and has been withdrawn.
    Revoked,
}

/// Why an entry left the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum End {
    Lifetime,
    Task,
}

/// A change, and also the entry that it leaves in the table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    pub key: String,
    pub value: String,
    pub status: Status,
    pub turn: u32,
    pub writer: String,
    /// The key's active value before the change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old: Option<String>,
    /// Whether the entry is kept only for the application, and left out of every prompt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub archived: bool,
    /// Set when the change takes the entry with this value and status out of the table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<End>,
}

impl Change {
    /// The line that reports this change in a note, or `None` if it would tell the model nothing new.
    pub fn line(&self) -> Option<String> {
        let renews = self.status == Status::Active && self.old.as_ref() == Some(&self.value);
        match self.end {
            _ if self.archived => None,
            // The value is left out, or the note that ends it would keep it in the prompt.
            Some(_) => (self.status == Status::Active).then(|| format!("{}: (no longer applies)", self.name())),
            None => (!renews).then(|| self.statement()),
        }
    }

    /// The entry as the frozen block states it.
    pub fn statement(&self) -> String {
        let name = self.name();
        match self.status {
            Status::Active => format!("{name}: {}", plain(&self.value)),
            Status::Pending => format!("{name}: {} is unconfirmed", quoted(&self.value)),
            Status::Negated => format!("{name}: the user rejected {}", quoted(&self.value)),
            Status::Revoked => format!("{name}: {} was withdrawn", quoted(&self.value)),
        }
    }

    /// The key as prompts show it, without the `entity.` prefix where that is implied.
    fn name(&self) -> &str {
        self.key.strip_prefix(ENTITY).filter(|name| !name.contains('.')).unwrap_or(&self.key)
    }
}

fn plain(value: &str) -> Cow<'_, str> {
    if value.contains(needs_quotes) { quoted(value).into() } else { value.into() }
}

fn quoted(value: &str) -> String {
    let mut out = String::from('"');
    for c in value.chars() {
        if needs_quotes(c) || c == '\\' {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out + "\""
}
