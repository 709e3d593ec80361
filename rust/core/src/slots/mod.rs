//! The slot table: the facts of a conversation, each with a status, a source turn and a writer.
//!
//! Deciding and changing are separate. [`Table::propose`] asks the rules and returns a [`Change`] for the log;
//! [`Table::apply`] replays it whatever the rules are, so a log means the same under any settings.

mod change;
mod key;
mod recency;
mod render;
mod rules;
mod table;

pub use change::{Change, End, Status};
pub use key::full_key;
pub use rules::{Action, Decay, Lifetime, Rule, Rules};
pub use table::Table;
