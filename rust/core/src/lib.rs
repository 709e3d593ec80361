//! A context manager for multi-turn LLM applications.
//!
//! On each turn a [`Session`] gives a [`Prompt`] that fits the token budget exactly, is valid for the model's chat
//! template, keeps the facts that matter, and extends the prompt before it, so that an engine's KV cache holds.
//!
//! ```
//! use ctxmode_core::{ContextManager, Message, Model, Settings};
//!
//! // An open model comes from its folder: `Model::from_folder("models/qwen2.5")?`.
//! let manager = ContextManager::new(Model::hosted("gpt-4o")?, Settings::with_budget(4000))?;
//! let session = manager.session();
//!
//! session.add(&[Message::user("Where is order A123?")])?;
//! let first = session.prompt()?;
//! session.add(&[Message::assistant("It left today."), Message::user("When will it arrive?")])?;
//! let second = session.prompt()?;
//!
//! assert!(second.tokens() <= 4000);
//! assert!(second.messages().starts_with(first.messages()));
//! # Ok::<(), ctxmode_core::Error>(())
//! ```
//!
//! Nothing here waits for a network. `docs/code.md` in the repository has a map of the modules.

#![forbid(unsafe_code)]

mod agent;
mod batch;
mod blocks;
mod canonical;
mod compaction;
mod context;
mod digest;
mod engine;
mod error;
mod extract;
mod filters;
mod fitter;
mod history;
mod log;
mod manager;
mod marks;
mod memory;
mod message;
mod model;
mod prompt;
mod recall;
mod reply;
mod response_template;
mod session;
mod settings;
mod slots;
mod standing;
mod state;
mod template;
#[cfg(test)]
mod tests;
mod text;
mod tokenizer;
mod work;

pub use context::{Completion, Dropped, Layers, Prompt, Sample};
pub use error::{Error, Result};
pub use extract::SlotSpec;
pub use manager::ContextManager;
pub use message::{Content, Message, Role};
pub use model::{Model, ModelFiles};
pub use prompt::{Origin, Part};
pub use reply::Reply;
pub use session::Session;
pub use settings::{Settings, Strategy};
pub use slots::{Action, Decay, Lifetime, Rule};

/// What the Python package and the fuzz targets build on. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::batch::{Batch, BatchOptions, Conversation, batch};
    pub use crate::context::{
        Brief, Commit, Context, Draft, MessagesSoFar, Response, Serving, Summarized, TextSoFar, Totals,
        last_checkpoint, samples,
    };
    pub use crate::engine::Engine;
    pub use crate::fitter::{Fitted, Fitter};
    pub use crate::history::{Body, History};
    pub use crate::log::{Stamp, stored_settings};
    pub use crate::memory::{Key, MemoryStore, Tail};
    pub use crate::message::{Fields, Json, MAX_DEPTH, MAX_MESSAGE_BYTES, MAX_MESSAGE_VALUES};
    pub use crate::model::{HostedRules, Name, cache_life};
    pub use crate::session::{CachedState, Head, LogPlace};
    pub use crate::slots::{Change, Status, full_key};
    pub use crate::state::{Instructions, SummaryRequest};
    pub use crate::work::Work;
}
