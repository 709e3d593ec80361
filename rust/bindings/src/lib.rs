//! `ctxmode._core`: converts between Python and `ctxmode-core`, and decides nothing.

mod context;
mod convert;
mod engine;
mod errors;
mod prompt;
mod shelf;
mod tally;

#[pyo3::pymodule]
mod _core {
    #[pymodule_export]
    use crate::context::{Context, Draft, Layer};
    #[pymodule_export]
    use crate::engine::{Engine, Model, Tokenizer, full_key, stored_settings};
    #[pymodule_export]
    use crate::errors::NeedsHistoryError;
    #[pymodule_export]
    use crate::prompt::Prompt;
    #[pymodule_export]
    use crate::shelf::Shelf;
    #[pymodule_export]
    use crate::tally::Tally;
}
