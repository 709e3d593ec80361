//! A whole history that came with no session id, as messages or as a request's bytes.

use std::sync::Arc;

use ctxmode_core::{self as core, internal};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyString};

use crate::context::{Context, HEAVY_BYTES, Instructions, run, slices};
use crate::engine::Engine;
use crate::errors::raise;
use crate::memory::bytes_of;
use crate::prompt::Prompt;
use crate::source::{HEAVY_TO_READ, Source};
use crate::{convert, forms};

#[pyclass(frozen, module = "ctxmode._core")]
pub struct Body(pub Arc<internal::Body>, pub usize);

#[pymethods]
impl Body {
    #[new]
    fn new(raw: PyBackedBytes, user: &Bound<PyString>) -> PyResult<Self> {
        let (py, len, user) = (user.py(), raw.len(), bytes_of(user)?);
        let body = run(py, len > HEAVY_TO_READ, || internal::Body::new(Box::new(raw), &user));
        Ok(Self(body.map_err(raise)?.into(), len))
    }

    fn get<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        convert::write_json(py, &self.0.get(name).map_err(raise)?.unwrap_or_default())
    }

    fn with_prompt<'py>(&self, py: Python<'py>, prompt: &Prompt) -> PyResult<Bound<'py, PyBytes>> {
        self.0.with_prompt(&prompt.0, |pieces| forms::joined(py, pieces)).map_err(raise)?
    }
}

#[pyclass(frozen, module = "ctxmode._core")]
pub struct History(pub internal::History);

impl History {
    pub fn follow(&self, py: Python, draft: &mut internal::Draft, may_rewind: bool) -> core::Result<usize> {
        run(py, self.0.has_more_than(draft.length(), HEAVY_BYTES), || draft.follow(&self.0, may_rewind))
    }
}

#[pymethods]
impl History {
    #[new]
    fn new(
        engine: &Engine,
        history: &Bound<PyAny>,
        user: &Bound<PyString>,
        instructions: Option<&Instructions>,
    ) -> PyResult<Self> {
        let (user, given) = (bytes_of(user)?, instructions.map(|own| own.0.clone()).unwrap_or_default());
        let (source, is_heavy) = Source::of(history).map_err(raise)?;
        run(history.py(), is_heavy, || source.read(engine.0.clone(), &user, given)).map(Self).map_err(raise)
    }

    #[getter]
    fn length(&self) -> usize {
        self.0.length()
    }

    fn pointer_to(&self, session: &str) -> Vec<u8> {
        self.0.pointer_to(session.as_bytes())
    }

    fn session_in(&self, records: Vec<PyBackedBytes>) -> Option<(String, bool)> {
        self.0.session_in(&records).map(|(session, is_own)| (String::from_utf8_lossy(session).into(), is_own))
    }

    fn root(&self, clock: i64) -> String {
        self.0.root(clock)
    }

    fn reply(&self, back: usize) -> PyResult<Option<String>> {
        self.0.reply(back).map_err(raise)
    }

    /// The name of its own branch, and whether it replaces only unanswered messages.
    fn parting(&self, py: Python, context: &Context) -> PyResult<Option<(String, bool)>> {
        let parting = py.detach(|| context.0.parting(&self.0)).map_err(raise)?;
        Ok(parting.map(|parting| (parting.branch, parting.replaces_unanswered)))
    }

    fn last_before(
        &self,
        py: Python,
        start: &Context,
        records: Vec<PyBackedBytes>,
        newest: &Context,
    ) -> PyResult<Context> {
        Ok(Context(py.detach(|| start.0.last_before(&self.0, &slices(&records), &newest.0)).map_err(raise)?.into()))
    }

    fn prompt_in(&self, py: Python, context: &Context) -> PyResult<Option<Prompt>> {
        Ok(py.detach(|| context.0.prompt_for(&self.0)).map_err(raise)?.map(Prompt))
    }
}
