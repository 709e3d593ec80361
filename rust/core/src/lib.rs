//! The state machine of ctxmode. It does no I/O and reads no clock.
//!
//! An [`Engine`] is a model with settings. A [`Context`] is one session at one position of its log, and never changes:
//! a [`Draft`] works on a copy and ends in the next context and the records that lead to it.

mod batch;
mod compaction;
mod context;
mod digest;
mod engine;
mod error;
mod extract;
mod filters;
mod log;
mod message;
mod model;
mod prompt;
mod recall;
mod settings;
mod slots;
mod standing;
mod state;
mod tape;
mod template;
mod text;
mod tokenizer;

pub use batch::{Batch, BatchOptions, Conversation, batch};
pub use context::{Commit, Context, Draft, Prompt, Serving, Summarized, Tally};
pub use engine::Engine;
pub use error::{Error, Result};
pub use log::{Shelf, Stamp, stored_settings};
pub use message::{Content, Fields, Json, MAX_DEPTH, MAX_MESSAGE_BYTES, MAX_MESSAGE_VALUES, Message, Role};
pub use model::Model;
pub use settings::Settings;
pub use slots::{Change, Status, full_key};
pub use state::{Layer, Plan};
pub use tokenizer::{Added, Tokenizer};
