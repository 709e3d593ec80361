//! What can happen to a session. An event holds its outcome, so that replaying it needs no settings.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::message::Message;
use crate::slots::Change;
use crate::state::{Cause, Layer, Note, Plan, Request, Usage, Window};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The local time, in seconds, that templates see for the life of the session.
    Open(i64),
    Layer(Arc<Layer>),
    Add(Message),
    /// A tool result, and the shorter text that prompts show for it.
    AddShortened(Message, Arc<str>),
    Slot(Change),
    Note(Note),
    Compact(Cause, Arc<Window>),
    /// The prompt cannot extend the one before, though nothing is evicted.
    Break(Cause),
    Plan(Plan),
    /// The answer to a plan. It has no text if the summarizer failed or the guard refused it.
    Summary(Plan, Option<Arc<str>>),
    Serve(Request),
    Usage(Usage),
    /// Keeps this many messages.
    Rewind(usize),
    Reset,
}
