//! A model with settings, which all of a manager's sessions share.

use std::ops::Range;
use std::sync::Arc;

use ctxmode_core::{self as core, internal};
use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyString, PyTuple};

use crate::context::{Context, HEAVY_BYTES, Instructions, run, slices};
use crate::convert;
use crate::errors::raise;
use crate::model::Model;
use crate::totals::Totals;

/// A conversation of a batch: its messages, its own system prompt and tools, and the times of its messages.
type Given = (Py<PyAny>, Option<Py<Instructions>>, Vec<i64>);

#[pyclass(frozen, module = "ctxmode._core")]
pub struct Engine(pub Arc<internal::Engine>);

#[pymethods]
impl Engine {
    #[new]
    fn new(model: &Model, settings: &Bound<PyAny>) -> PyResult<Self> {
        let settings = convert::read("the settings", settings)?;
        Ok(Self(internal::Engine::new(model.0.clone(), settings).map_err(raise)?.into()))
    }

    #[getter]
    fn totals(&self) -> Totals {
        Totals(self.0.totals.clone())
    }

    fn open(&self, clock: i64) -> Context {
        Context(internal::Context::new(self.0.clone(), clock).into())
    }

    fn restore(&self, py: Python, checkpoint: &[u8]) -> PyResult<Option<Context>> {
        let restore = || internal::Context::from_checkpoint(self.0.clone(), checkpoint);
        let restored = run(py, checkpoint.len() > HEAVY_BYTES, restore).map_err(raise)?;
        Ok(restored.map(|context| Context(context.into())))
    }

    fn rule<'py>(&self, py: Python<'py>, key: &str) -> PyResult<Bound<'py, PyAny>> {
        convert::write(py, self.0.rule(key).map_err(raise)?)
    }

    fn shares(&self, round: usize) -> (usize, usize) {
        self.0.shares(round)
    }

    fn batch<'py>(
        &self,
        py: Python<'py>,
        conversations: Vec<Given>,
        switches: (bool, bool, bool),
        threads: usize,
        clock: i64,
    ) -> PyResult<Bound<'py, PyTuple>> {
        let failed = |(number, error): (usize, core::Error)| {
            let error = raise(error);
            error.value(py).setattr("conversation", number).err().unwrap_or(error)
        };
        let read = |py: Python, (messages, own, times): &Given| {
            let (messages, _) = convert::messages(messages.bind(py))?;
            Ok(internal::Conversation {
                messages,
                instructions: own.as_ref().map(|own| own.get().0.clone()),
                times: times.clone(),
            })
        };
        let fetch =
            |range: Range<usize>| Python::attach(|py| conversations[range].iter().map(|one| read(py, one)).collect());
        let (ids, every_turn, masks) = switches;
        let options = internal::BatchOptions { ids, every_turn, masks, threads, clock };
        let batch = py.detach(|| internal::batch(&self.0, conversations.len(), fetch, options)).map_err(failed)?;
        let [conversation, tokens, reused, epoch, ids] =
            [batch.conversation, batch.tokens, batch.reused, batch.epoch, batch.ids]
                .map(|column| column.into_pyarray(py));
        let bounds = batch.ranges.iter().flatten().flat_map(|range| [range.start as i64, range.end as i64]);
        let (bounds, loss_mask) = (PyArray1::from_iter(py, bounds), batch.loss_mask.into_pyarray(py));
        (conversation, tokens, reused, epoch, ids, bounds, loss_mask).into_pyobject(py)
    }
}

#[pyfunction]
pub fn stored_settings(py: Python<'_>, records: Vec<PyBackedBytes>) -> PyResult<Bound<'_, PyAny>> {
    convert::write(py, &internal::stored_settings(&slices(&records)).map_err(raise)?)
}

#[pyfunction]
pub fn last_checkpoint(records: Vec<PyBackedBytes>) -> Option<(usize, usize, Vec<u8>)> {
    internal::last_checkpoint(&slices(&records)).map(|(place, settings_at, bytes)| (place, settings_at, bytes.to_vec()))
}

#[pyfunction]
pub fn full_key(key: &Bound<PyString>) -> PyResult<String> {
    internal::full_key(&convert::text(key)?).map_err(|cause| raise(core::Error::Slot(cause)))
}
