//! A session's context and its drafts.
//!
//! The GIL is released for heavy work only. A turn takes microseconds, and getting the GIL back can take milliseconds.

use std::borrow::Cow;
use std::sync::Arc;

use ctxmode_core::internal::{self, Response, Serving, Stamp, Summarized, SummaryRequest};
use ctxmode_core::{self as core, Message};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyString};

use crate::errors::raise;
use crate::history::History;
use crate::prompt::Prompt;
use crate::sampled::{Sampled, write_reply};
use crate::{convert, matching};

/// With more text than this to encode or replay, other threads may run meanwhile.
pub const HEAVY_BYTES: usize = 16 << 10;

/// A summary request's id, start, end and tokens.
type PlanFields = (u64, usize, usize, usize);
/// What a caller asks of a prompt: its id, the documents, whether it continues, the time of a replayed request, and
/// the history that it must be for.
type Asked<'py> = (Option<String>, Option<Vec<Bound<'py, PyString>>>, bool, Option<i64>, Option<Bound<'py, History>>);
/// The next context, the records that lead to it, and perhaps a checkpoint.
type Step<'py> = (Context, Vec<Bound<'py, PyBytes>>, Option<Vec<u8>>);

fn request_of((id, start, end, tokens): PlanFields) -> SummaryRequest {
    SummaryRequest { id, start, end, tokens }
}

/// The texts of a round's documents, with lone surrogates replaced.
pub fn texts<'a>(documents: &'a [Bound<PyString>]) -> PyResult<Vec<Cow<'a, str>>> {
    documents.iter().map(convert::text).collect()
}

pub fn run<T: Send>(py: Python, is_heavy: bool, work: impl FnOnce() -> T + Send) -> T {
    if is_heavy { py.detach(work) } else { work() }
}

/// Messages from Python, which a change may have to apply to more than one draft.
pub struct Given {
    messages: Vec<Message>,
    bytes: usize,
}

impl Given {
    pub fn read(messages: &Bound<PyAny>) -> PyResult<Self> {
        convert::messages(messages).map(|(messages, bytes)| Self { messages, bytes }).map_err(raise)
    }

    pub fn add(&self, py: Python, draft: &mut internal::Draft, pin: bool) -> core::Result<usize> {
        run(py, self.bytes > HEAVY_BYTES, || {
            if pin { draft.add_pinned(&self.messages) } else { draft.add(&self.messages) }
        })
    }
}

pub fn sync(messages: &Bound<PyAny>, draft: &mut internal::Draft, catches_up: bool) -> core::Result<usize> {
    let known = matching::common_prefix(messages, draft)?;
    let (rest, bytes) = convert::messages_after(known, messages)?;
    // Much of the rest may only be compared too, which is quick.
    let is_heavy = bytes > if catches_up { HEAVY_BYTES } else { HEAVY_BYTES * 16 };
    run(messages.py(), is_heavy, || draft.sync_after(known, &rest, catches_up))
}

pub fn serve(py: Python, draft: &mut internal::Draft, serving: &Serving) -> core::Result<Response> {
    run(
        py,
        serving.documents.is_some_and(|all| all.iter().map(|one| one.len()).sum::<usize>() > HEAVY_BYTES)
            || draft.has_unserved(HEAVY_BYTES),
        || draft.serve(serving),
    )
}

pub fn slices(records: &[PyBackedBytes]) -> Vec<&[u8]> {
    records.iter().map(|record| &**record).collect()
}

#[pyclass(frozen, module = "ctxmode._core")]
pub struct Instructions(pub Arc<internal::Instructions>);

#[pymethods]
impl Instructions {
    #[new]
    fn new(system: &Bound<PyAny>, tools: &Bound<PyAny>) -> PyResult<Self> {
        Ok(Self(
            internal::Instructions { system: convert::read("system", system)?, tools: convert::read("tools", tools)? }
                .into(),
        ))
    }
}

#[pyclass(frozen, module = "ctxmode._core")]
pub struct Context(pub Arc<internal::Context>);

#[pymethods]
impl Context {
    #[getter]
    fn position(&self) -> usize {
        self.0.position()
    }

    /// The bytes that the log's last record ends with, or none if they are not known.
    #[getter]
    fn checksum(&self) -> Vec<u8> {
        self.0.checksum().map_or_else(Vec::new, |checksum| checksum.to_be_bytes().into())
    }

    #[getter]
    fn length(&self) -> usize {
        self.0.length()
    }

    #[getter]
    fn prompt(&self) -> PyResult<Option<Prompt>> {
        Ok(self.0.prompt().map_err(raise)?.map(Prompt))
    }

    fn read(&self, py: Python, records: Vec<PyBackedBytes>) -> PyResult<Self> {
        let records = slices(&records);
        let is_heavy = records.iter().map(|record| record.len()).sum::<usize>() > HEAVY_BYTES;
        Ok(Self(run(py, is_heavy, || self.0.read(&records)).map_err(raise)?.into()))
    }

    #[getter]
    fn is_cold(&self) -> bool {
        self.0.is_cold()
    }

    fn warm_up(&self, py: Python) -> PyResult<()> {
        py.detach(|| self.0.warm_up()).map_err(raise)
    }

    fn fork(&self) -> Self {
        Self(self.0.fork().into())
    }

    fn draft(&self, instructions: Option<&Instructions>) -> PyResult<Draft> {
        let mut draft = self.0.draft(Stamp::now());
        instructions.map_or(Ok(()), |own| draft.set_instructions(&own.0)).map_err(raise)?;
        Ok(Draft(Some(draft)))
    }

    fn count_commit(&self) {
        self.0.count_commit();
    }

    fn messages<'py>(&self, py: Python<'py>, start: usize, end: usize) -> PyResult<Vec<Bound<'py, PyAny>>> {
        convert::write_messages(py, &self.0.messages(start..end).map_err(raise)?)
    }

    fn result(&self, handle: &Bound<PyString>) -> PyResult<Option<String>> {
        self.0.result(&convert::text(handle)?).map_err(raise)
    }

    fn result_page(&self, handle: &Bound<PyString>, offset: usize) -> PyResult<Option<String>> {
        self.0.result_page(&convert::text(handle)?, offset).map_err(raise)
    }

    fn slots<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        convert::write(py, &self.0.slots().collect::<Vec<_>>())
    }

    fn slot<'py>(&self, py: Python<'py>, key: &str) -> PyResult<Bound<'py, PyAny>> {
        convert::write(py, &self.0.slot(key).map_err(raise)?)
    }

    fn lasting_changes<'py>(&self, py: Python<'py>, before: &Self) -> PyResult<Bound<'py, PyAny>> {
        convert::write(py, &self.0.lasting_changes(&before.0))
    }

    fn slot_history<'py>(&self, py: Python<'py>, key: &str) -> PyResult<Bound<'py, PyAny>> {
        convert::write(py, &self.0.slot_history(key).map_err(raise)?)
    }

    fn lasting_slots<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        convert::write(py, &self.0.lasting_slots())
    }

    fn is_request(&self, index: usize) -> PyResult<bool> {
        self.0.is_request(index).map_err(raise)
    }

    fn summary(&self) -> String {
        self.0.summary()
    }

    /// The messages to summarize, the agent's task, and the tokens to stay within.
    fn brief<'py>(&self, py: Python<'py>, plan: PlanFields) -> PyResult<(Vec<Bound<'py, PyAny>>, String, usize)> {
        let brief = self.0.brief(request_of(plan)).map_err(raise)?;
        Ok((convert::write_messages(py, &brief.turns)?, brief.task, brief.tokens))
    }
}

#[pyclass(module = "ctxmode._core")]
pub struct Draft(Option<internal::Draft>);

fn spent() -> PyErr {
    PyRuntimeError::new_err("this draft was committed")
}

impl Draft {
    fn get(&mut self) -> PyResult<&mut internal::Draft> {
        self.0.as_mut().ok_or_else(spent)
    }
}

#[pymethods]
impl Draft {
    fn add(&mut self, messages: &Bound<PyAny>, pin: bool) -> PyResult<usize> {
        Given::read(messages)?.add(messages.py(), self.get()?, pin).map_err(raise)
    }

    fn add_once(&mut self, key: &[u8], messages: &Bound<PyAny>, pin: bool) -> PyResult<usize> {
        let given = Given::read(messages)?;
        self.get()?.once(key, &given.messages, |draft| given.add(messages.py(), draft, pin)).map_err(raise)
    }

    fn add_sampled<'py>(&mut self, py: Python<'py>, completion: &Sampled) -> PyResult<(Bound<'py, PyAny>, bool)> {
        write_reply(py, &completion.add(py, self.get()?).map_err(raise)?)
    }

    fn unpin(&mut self, index: usize) -> PyResult<bool> {
        self.get()?.unpin(index).map_err(raise)
    }

    #[pyo3(signature = (messages, catches_up=false))]
    fn sync(&mut self, messages: &Bound<PyAny>, catches_up: bool) -> PyResult<usize> {
        sync(messages, self.get()?, catches_up).map_err(raise)
    }

    fn follow(&mut self, history: &Bound<History>, may_rewind: bool) -> PyResult<usize> {
        history.get().follow(history.py(), self.get()?, may_rewind).map_err(raise)
    }

    fn reset(&mut self) -> PyResult<()> {
        self.get()?.reset().map_err(raise)
    }

    #[pyo3(signature = (asked, summarizes=false, similar=None))]
    fn serve(
        &mut self,
        py: Python,
        asked: Asked,
        summarizes: bool,
        similar: Option<Vec<f32>>,
    ) -> PyResult<(Prompt, bool, Vec<PlanFields>)> {
        let (id, documents, continues, millis, history) = asked;
        if let Some(history) = history {
            self.follow(&history, false)?;
        }
        let texts = documents.as_deref().map(texts).transpose()?;
        let documents: Option<Vec<&str>> = texts.as_ref().map(|texts| texts.iter().map(Cow::as_ref).collect());
        let serving = Serving {
            id: id.as_deref(),
            documents: documents.as_deref(),
            continues,
            millis,
            summarizes,
            similar: &similar.unwrap_or_default(),
        };
        let Response { prompt, is_new, summary_requests } = serve(py, self.get()?, &serving).map_err(raise)?;
        let requests =
            summary_requests.into_iter().map(|request| (request.id, request.start, request.end, request.tokens));
        Ok((Prompt(prompt), is_new, requests.collect()))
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
        self.get()?.extracted(&source.0, index, &found).map_err(raise)
    }

    fn summarized(
        &mut self,
        plan: PlanFields,
        text: Option<&Bound<PyString>>,
    ) -> PyResult<(&'static str, usize, usize)> {
        let text = text.map(convert::text).transpose()?;
        Ok(match self.get()?.summarized(request_of(plan), text.as_deref()).map_err(raise)? {
            Summarized::Accepted { repairs, dropped } => ("accepted", repairs, dropped),
            Summarized::Empty => ("empty", 0, 0),
            Summarized::Oversized => ("oversized", 0, 0),
            Summarized::Failed => ("failed", 0, 0),
            Summarized::Stale => ("stale", 0, 0),
        })
    }

    fn commit<'py>(&mut self, py: Python<'py>, checkpoints: bool) -> PyResult<Option<Step<'py>>> {
        let Some(mut commit) = self.0.take().ok_or_else(spent)?.commit().map_err(raise)? else { return Ok(None) };
        let checkpoint = if checkpoints { commit.checkpoint().map_err(raise)? } else { None };
        let records = commit.records().into_iter().map(|record| PyBytes::new(py, record)).collect();
        Ok(Some((Context(commit.context.into()), records, checkpoint)))
    }
}
