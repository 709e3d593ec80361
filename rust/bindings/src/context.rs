//! A session's context and its drafts.
//!
//! The GIL is released for heavy work only. A turn takes microseconds, and getting the GIL back can take milliseconds.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use ctxmode_core::{self as core, Plan, Summarized};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyString};

use crate::convert;
use crate::engine::Engine;
use crate::errors::raise;
use crate::prompt::Prompt;

const HEAVY_BYTES: usize = 16 << 10;

/// A plan's id, start and end.
type PlanFields = (u64, usize, usize);
/// The next context, the records that lead to it, and perhaps a checkpoint.
type Step = (Context, Vec<Py<PyBytes>>, Option<Vec<u8>>);

fn run<T: Send>(py: Python, is_heavy: bool, work: impl FnOnce() -> core::Result<T> + Send) -> PyResult<T> {
    if is_heavy { py.detach(work) } else { work() }.map_err(raise)
}

pub fn slices(records: &[PyBackedBytes]) -> Vec<&[u8]> {
    records.iter().map(|record| &**record).collect()
}

#[pyclass(frozen, module = "ctxmode._core")]
pub struct Layer(pub Arc<core::Layer>);

#[pymethods]
impl Layer {
    #[new]
    fn new(system: &Bound<PyAny>, tools: &Bound<PyAny>) -> PyResult<Self> {
        Ok(Self(core::Layer { system: convert::read("system", system)?, tools: convert::read("tools", tools)? }.into()))
    }
}

#[pyclass(frozen, module = "ctxmode._core")]
pub struct Context {
    pub inner: core::Context,
    pub engine: Py<Engine>,
}

#[pymethods]
impl Context {
    #[getter]
    fn position(&self) -> usize {
        self.inner.position()
    }

    #[getter]
    fn length(&self) -> usize {
        self.inner.length()
    }

    #[getter]
    fn prompt(&self) -> Option<Prompt> {
        self.inner.prompt().cloned().map(Prompt)
    }

    fn read(&self, py: Python, records: Vec<PyBackedBytes>) -> PyResult<Self> {
        let records = slices(&records);
        let is_heavy = records.iter().map(|record| record.len()).sum::<usize>() > HEAVY_BYTES;
        Ok(Self { inner: run(py, is_heavy, || self.inner.read(&records))?, engine: self.engine.clone_ref(py) })
    }

    fn fork(&self, py: Python) -> Self {
        Self { inner: self.inner.fork(), engine: self.engine.clone_ref(py) }
    }

    fn draft(&self, py: Python, layer: Option<&Layer>) -> PyResult<Draft> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        // The time is hashed too because a forked child has its parent's random keys.
        let stamp = core::Stamp { millis: now.as_millis() as i64, nonce: RandomState::new().hash_one(now) };
        let mut draft = self.inner.draft(stamp);
        layer.map_or(Ok(()), |layer| draft.set_layer(&layer.0)).map_err(raise)?;
        Ok(Draft { inner: Some(draft), engine: self.engine.clone_ref(py) })
    }

    fn messages<'py>(&self, py: Python<'py>, start: usize, end: usize) -> PyResult<Vec<Bound<'py, PyAny>>> {
        convert::write_messages(py, &self.inner.messages(start..end).map_err(raise)?)
    }

    fn result(&self, handle: &Bound<PyString>) -> PyResult<Option<String>> {
        self.inner.result(&convert::text(handle)?).map_err(raise)
    }

    fn result_page(&self, handle: &Bound<PyString>, offset: usize) -> PyResult<Option<String>> {
        self.inner.result_page(&convert::text(handle)?, offset).map_err(raise)
    }

    fn slots<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        convert::write(py, &self.inner.slots().collect::<Vec<_>>())
    }

    fn slot_history<'py>(&self, py: Python<'py>, key: &str) -> PyResult<Bound<'py, PyAny>> {
        convert::write(py, &self.inner.slot_history(key).map_err(raise)?)
    }

    fn lasting_slots<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        convert::write(py, &self.inner.lasting_slots())
    }

    fn summary_brief(&self) -> PyResult<(&str, usize)> {
        self.inner.summary_brief().map_err(raise)
    }
}

#[pyclass(module = "ctxmode._core")]
pub struct Draft {
    inner: Option<core::Draft>,
    engine: Py<Engine>,
}

fn spent() -> PyErr {
    PyRuntimeError::new_err("this draft was committed")
}

impl Draft {
    fn get(&mut self) -> PyResult<&mut core::Draft> {
        self.inner.as_mut().ok_or_else(spent)
    }
}

#[pymethods]
impl Draft {
    fn add(&mut self, messages: &Bound<PyAny>) -> PyResult<usize> {
        let (draft, (read, bytes)) = (self.get()?, convert::messages(messages).map_err(raise)?);
        run(messages.py(), bytes > HEAVY_BYTES, || draft.add(read))
    }

    fn sync(&mut self, messages: &Bound<PyAny>) -> PyResult<usize> {
        let (draft, (read, bytes)) = (self.get()?, convert::messages(messages).map_err(raise)?);
        run(messages.py(), bytes > HEAVY_BYTES * 16, || draft.sync(read))
    }

    fn reset(&mut self) -> PyResult<()> {
        self.get()?.reset().map_err(raise)
    }

    #[pyo3(signature = (id=None, summarizes=false, similar=None))]
    fn serve(
        &mut self,
        py: Python,
        id: Option<&str>,
        summarizes: bool,
        similar: Option<Vec<f32>>,
    ) -> PyResult<(Prompt, Option<PlanFields>)> {
        let (draft, serving) = (self.get()?, core::Serving { id, summarizes, similar: &similar.unwrap_or_default() });
        let (prompt, plan) = run(py, draft.has_unserved(HEAVY_BYTES), || draft.serve(&serving))?;
        Ok((Prompt(prompt), plan.map(|plan| (plan.id, plan.start, plan.end))))
    }

    fn calibrate(&mut self, prompt: &Prompt, reported: usize) -> PyResult<()> {
        self.get()?.calibrate(&prompt.0, reported).map_err(raise)
    }

    fn set_slot(&mut self, key: &str, value: &Bound<PyString>, status: &Bound<PyAny>, writer: &str) -> PyResult<()> {
        self.get()?.set_slot(key, &convert::text(value)?, convert::read("the status", status)?, writer).map_err(raise)
    }

    fn end_task(&mut self) -> PyResult<()> {
        self.get()?.end_task().map_err(raise)
    }

    fn extracted(&mut self, source: &Context, index: usize, found: &Bound<PyAny>) -> PyResult<bool> {
        let found: Vec<_> = convert::read("the extractor's result", found)?;
        self.get()?.extracted(&source.inner, index, &found).map_err(raise)
    }

    fn summarized(&mut self, plan: PlanFields, text: Option<&Bound<PyString>>) -> PyResult<(&'static str, usize)> {
        let (text, (id, start, end)) = (text.map(convert::text).transpose()?, plan);
        Ok(match self.get()?.summarized(Plan { id, start, end }, text.as_deref()).map_err(raise)? {
            Summarized::Accepted { repairs } => ("accepted", repairs),
            Summarized::Empty => ("empty", 0),
            Summarized::Oversized => ("oversized", 0),
            Summarized::Failed => ("failed", 0),
            Summarized::Stale => ("stale", 0),
        })
    }

    fn commit(&mut self, py: Python, checkpoints: bool) -> PyResult<Option<Step>> {
        let Some(mut commit) = self.inner.take().ok_or_else(spent)?.commit().map_err(raise)? else { return Ok(None) };
        let checkpoint = if checkpoints { commit.checkpoint().map_err(raise)? } else { None };
        let settings = commit.new_settings.then(|| self.engine.get().record.clone_ref(py));
        let records = settings.into_iter().chain([PyBytes::new(py, &commit.record).unbind()]).collect();
        Ok(Some((Context { inner: commit.context, engine: self.engine.clone_ref(py) }, records, checkpoint)))
    }
}
