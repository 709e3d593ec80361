//! Tokenizers, models and engines: what sessions share.

use std::ops::Range;
use std::sync::Arc;

use ctxmode_core as core;
use numpy::IntoPyArray;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyString, PyTuple};

use crate::context::{Context, Layer, slices};
use crate::convert;
use crate::errors::raise;

#[pyclass(frozen, module = "ctxmode._core")]
pub struct Tokenizer(Arc<core::Tokenizer>);

#[pymethods]
impl Tokenizer {
    #[new]
    fn new(py: Python, source: &str, added: &Bound<PyAny>) -> PyResult<Self> {
        let added: Vec<core::Added> = convert::read("the model's added tokens", added)?;
        Ok(Self(py.detach(|| core::Tokenizer::new(source, &added)).map_err(raise)?.into()))
    }

    #[getter]
    fn is_fast(&self) -> bool {
        self.0.is_fast()
    }
}

#[pyclass(frozen, module = "ctxmode._core")]
pub struct Model(Arc<core::Model>);

#[pymethods]
impl Model {
    #[new]
    fn new(
        py: Python,
        tokenizer: &Tokenizer,
        source: &str,
        tool_source: Option<&str>,
        arguments: &Bound<PyAny>,
    ) -> PyResult<Self> {
        let arguments = convert::read("template_args", arguments)?;
        let model = py.detach(|| core::Model::local(tokenizer.0.clone(), source, tool_source, &arguments));
        Ok(Self(model.map_err(raise)?.into()))
    }

    #[staticmethod]
    fn hosted(name: &str) -> PyResult<Option<Self>> {
        Ok(core::Model::hosted(name).map_err(raise)?.map(|model| Self(model.into())))
    }

    #[getter]
    fn fingerprint(&self) -> u64 {
        self.0.fingerprint()
    }

    #[getter]
    fn is_incremental(&self) -> (bool, bool) {
        self.0.is_incremental()
    }

    fn count(&self, text: &Bound<PyString>) -> PyResult<usize> {
        Ok(self.0.count(&convert::text(text)?))
    }
}

#[pyclass(frozen, module = "ctxmode._core")]
pub struct Engine {
    pub inner: Arc<core::Engine>,
    /// One object for all sessions, so that a store in memory holds it once.
    pub record: Py<PyBytes>,
}

#[pymethods]
impl Engine {
    #[new]
    fn new(py: Python, model: &Model, settings: &Bound<PyAny>) -> PyResult<Self> {
        let inner = core::Engine::new(model.0.clone(), convert::read("the settings", settings)?).map_err(raise)?;
        Ok(Self { record: PyBytes::new(py, inner.record()).unbind(), inner: inner.into() })
    }

    fn open(this: Py<Self>, clock: i64) -> Context {
        Context { inner: core::Context::new(this.get().inner.clone(), clock), engine: this }
    }

    fn restore(this: Py<Self>, checkpoint: &[u8]) -> PyResult<Context> {
        Ok(Context {
            inner: core::Context::from_checkpoint(this.get().inner.clone(), checkpoint).map_err(raise)?,
            engine: this,
        })
    }

    fn rule<'py>(&self, py: Python<'py>, key: &str) -> PyResult<Bound<'py, PyAny>> {
        convert::write(py, self.inner.rule(key).map_err(raise)?)
    }

    fn batch<'py>(
        &self,
        py: Python<'py>,
        conversations: Vec<(Py<PyAny>, Option<Py<Layer>>)>,
        ids: bool,
        every_turn: bool,
        threads: usize,
        clock: i64,
    ) -> PyResult<Bound<'py, PyTuple>> {
        let failed = |(number, error): (usize, core::Error)| {
            let error = raise(error);
            error.value(py).setattr("conversation", number).err().unwrap_or(error)
        };
        let read = |py: Python, (messages, layer): &(Py<PyAny>, Option<Py<Layer>>)| {
            let (messages, _) = convert::messages(messages.bind(py))?;
            Ok(core::Conversation { messages, layer: layer.as_ref().map(|layer| layer.get().0.clone()) })
        };
        let fetch =
            |range: Range<usize>| Python::attach(|py| conversations[range].iter().map(|one| read(py, one)).collect());
        let options = core::BatchOptions { ids, every_turn, threads, clock };
        let batch = py.detach(|| core::batch(&self.inner, conversations.len(), fetch, options)).map_err(failed)?;
        let [conversation, tokens, reused, epoch, ids] =
            [batch.conversation, batch.tokens, batch.reused, batch.epoch, batch.ids]
                .map(|column| column.into_pyarray(py));
        (conversation, tokens, reused, epoch, ids, batch.offsets.into_pyarray(py)).into_pyobject(py)
    }
}

#[pyfunction]
pub fn stored_settings(py: Python<'_>, records: Vec<PyBackedBytes>) -> PyResult<(Bound<'_, PyAny>, u64)> {
    let (settings, fingerprint) = core::stored_settings(&slices(&records)).map_err(raise)?;
    Ok((convert::write(py, &settings)?, fingerprint))
}

#[pyfunction]
pub fn full_key(key: &Bound<PyString>) -> PyResult<String> {
    core::full_key(&convert::text(key)?).map_err(|cause| raise(core::Error::Slot(cause)))
}
