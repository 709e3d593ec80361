//! `ctxmode._core`: converts between Python and `ctxmode-core`, and decides nothing.
//!
//! The core waits for a lock only while this thread is attached to the interpreter or inside `forks::detach`, and holds
//! none across a call into Python. So `os.fork` cannot happen while one is held, and a child never inherits one.

mod context;
mod convert;
mod engine;
mod errors;
mod fitter;
mod forks;
mod forms;
mod history;
mod matching;
mod memory;
mod model;
mod prompt;
mod sampled;
mod session;
mod source;
mod totals;

#[pyo3::pymodule]
mod _core {
    #[pymodule_export]
    use crate::context::{Context, Draft, Instructions};
    #[pymodule_export]
    use crate::engine::{Engine, full_key, last_checkpoint, stored_settings};
    #[pymodule_export]
    use crate::errors::{DivergedError, NeedsHistoryError};
    #[pymodule_export]
    use crate::fitter::Fitter;
    #[pymodule_export]
    use crate::forks::{after_fork, before_fork};
    #[pymodule_export]
    use crate::history::{Body, History};
    #[pymodule_export]
    use crate::memory::MemoryStore;
    #[pymodule_export]
    use crate::model::{HostedName, Model, ModelFiles};
    #[pymodule_export]
    use crate::prompt::Prompt;
    #[pymodule_export]
    use crate::sampled::{Sampled, samples};
    #[pymodule_export]
    use crate::session::{CachedState, Session};
    #[pymodule_export]
    use crate::totals::{Totals, work};
}
