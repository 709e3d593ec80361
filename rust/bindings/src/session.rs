//! A session in memory, whose `add`, `sync` and `prompt` are each one call from Python.

use std::borrow::Cow;
use std::sync::Arc;

use ctxmode_core::internal::{self, Head, LogPlace, Serving};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};

use crate::context::{Context, Given, Instructions, serve, sync, texts};
use crate::engine::Engine;
use crate::errors::raise;
use crate::forks;
use crate::history::History;
use crate::memory::{KeyParts, MemoryStore, duration, key_of};
use crate::prompt::Prompt;
use crate::sampled::{Sampled, write_reply};

#[pyclass(frozen, module = "ctxmode._core")]
pub struct CachedState(Arc<internal::CachedState>);

#[pymethods]
impl CachedState {
    #[new]
    fn new(engine: &Engine, utc_offset: i64) -> Self {
        Self(internal::CachedState::new(engine.0.clone(), utc_offset).into())
    }

    fn head<'py>(&self, py: Python<'py>) -> (Bound<'py, PyBytes>, Context) {
        let Head { log_id, context } = self.0.head();
        (PyBytes::new(py, &log_id), Context(context))
    }

    fn set_head(&self, log_id: &[u8], context: &Context) {
        self.0.set_head(Head { log_id: log_id.into(), context: context.0.clone() });
    }

    #[getter]
    fn instructions(&self) -> Option<Instructions> {
        self.0.instructions.lock().clone().map(Instructions)
    }

    #[setter]
    fn set_instructions(&self, instructions: Option<&Instructions>) {
        *self.0.instructions.lock() = instructions.map(|own| own.0.clone());
    }

    #[getter]
    fn size(&self) -> usize {
        self.0.head().context.size()
    }

    fn clear(&self) {
        self.0.clear();
    }
}

#[pyclass(frozen, module = "ctxmode._core")]
pub struct Session(ctxmode_core::Session);

#[pymethods]
impl Session {
    #[new]
    fn new(
        cached: &CachedState,
        store: &MemoryStore,
        key: KeyParts,
        ttl: Option<f64>,
        instructions: Option<&Instructions>,
    ) -> PyResult<Self> {
        let place = LogPlace { store: store.0.clone(), key: key_of(&key)?, ttl: duration(ttl) };
        Ok(Self(ctxmode_core::Session::in_store(cached.0.clone(), place, instructions.map(|own| own.0.clone()))))
    }

    /// Says whether this call began the log, as `sync` does.
    fn add(&self, messages: &Bound<PyAny>, pin: bool) -> PyResult<bool> {
        let given = Given::read(messages)?;
        let (_, before) = self.0.update(|draft| given.add(messages.py(), draft, pin)).map_err(raise)?;
        Ok(before.context.position() == 0)
    }

    fn sync(&self, messages: &Bound<PyAny>, catches_up: bool) -> PyResult<bool> {
        let (_, before) = self.0.update(|draft| sync(messages, draft, catches_up)).map_err(raise)?;
        Ok(before.context.position() == 0)
    }

    /// Returns what `prompt` does.
    fn fit<'py>(&self, py: Python<'py>, history: &History) -> PyResult<(Prompt, bool, Bound<'py, PyBytes>)> {
        let (response, head) = forks::detach(py, || self.0.fit(&history.0)).map_err(raise)?;
        Ok((Prompt(response.prompt), response.is_new, PyBytes::new(py, &head.log_id)))
    }

    fn add_sampled<'py>(&self, py: Python<'py>, completion: &Sampled) -> PyResult<(Bound<'py, PyAny>, bool)> {
        write_reply(py, &self.0.update(|draft| completion.add(py, draft)).map_err(raise)?.0)
    }

    /// Returns the prompt, whether it is a new one, and the id of the log.
    fn prompt<'py>(
        &self,
        py: Python<'py>,
        documents: Option<Vec<Bound<PyString>>>,
        continues: bool,
    ) -> PyResult<(Prompt, bool, Bound<'py, PyBytes>)> {
        let texts = documents.as_deref().map(texts).transpose()?;
        let documents: Option<Vec<&str>> = texts.as_ref().map(|texts| texts.iter().map(Cow::as_ref).collect());
        let serving = Serving { documents: documents.as_deref(), continues, ..Serving::default() };
        let (response, head) = self.0.update(|draft| serve(py, draft, &serving)).map_err(raise)?;
        Ok((Prompt(response.prompt), response.is_new, PyBytes::new(py, &head.log_id)))
    }
}
