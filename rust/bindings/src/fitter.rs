//! `fit` on the memory store, as one call during which other threads run.

use ctxmode_core::internal::{self, Fitted};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};

use crate::context::Instructions;
use crate::engine::Engine;
use crate::errors::raise;
use crate::forks;
use crate::history::History;
use crate::memory::{MemoryStore, bytes_of, duration};
use crate::prompt::Prompt;
use crate::source::Source;

/// The session's id, the prompt, whether that is a new one, and the id of the log.
type Served<'py> = (Bound<'py, PyString>, Prompt, bool, Bound<'py, PyBytes>);

#[pyclass(frozen, module = "ctxmode._core")]
pub struct Fitter(internal::Fitter);

#[pymethods]
impl Fitter {
    #[new]
    fn new(engine: &Engine, store: &MemoryStore, namespace: &Bound<PyString>, ttl: f64) -> PyResult<Self> {
        let (engine, store) = (engine.0.clone(), store.0.clone());
        Ok(Self(internal::Fitter { engine, store, namespace: bytes_of(namespace)?, ttl: duration(Some(ttl)) }))
    }

    /// Returns what was served, unless the session has to be searched for. Returns the history as well, unless nothing
    /// is left to do with it.
    fn fit<'py>(
        &self,
        history: &Bound<'py, PyAny>,
        user: &Bound<PyString>,
        instructions: Option<&Instructions>,
    ) -> PyResult<(Option<Served<'py>>, Option<History>)> {
        let (py, user) = (history.py(), bytes_of(user)?);
        let given = instructions.map(|own| own.0.clone()).unwrap_or_default();
        let (source, _) = Source::of(history).map_err(raise)?;
        let fit = || {
            let history = source.read(self.0.engine.clone(), &user, given)?;
            Ok((self.0.fit(&user, &history)?, history))
        };
        let (fitted, history) = forks::detach(py, fit).map_err(raise)?;
        let Some(Fitted { response, log_id, key, is_pointed_to }) = fitted else {
            return Ok((None, Some(History(history))));
        };
        let served = (
            PyString::from_bytes(py, &key.session)?,
            Prompt(response.prompt),
            response.is_new,
            PyBytes::new(py, &log_id),
        );
        Ok((Some(served), (!is_pointed_to).then(|| History(history))))
    }
}
