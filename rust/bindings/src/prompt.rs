//! A served prompt. Each of its forms is made when it is asked for.

use numpy::ndarray::ArrayView1;
use numpy::{PyArray1, PyUntypedArrayMethods, npyffi};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};

use crate::errors::raise;
use crate::{convert, forms};

#[pyclass(frozen, module = "ctxmode._core")]
pub struct Prompt(pub ctxmode_core::Prompt);

#[pymethods]
impl Prompt {
    #[getter]
    fn tokens(&self) -> usize {
        self.0.tokens()
    }

    #[getter]
    fn reused(&self) -> usize {
        self.0.reused()
    }

    #[getter]
    fn epoch(&self) -> u32 {
        self.0.epoch()
    }

    #[getter]
    fn exact(&self) -> bool {
        self.0.is_exact()
    }

    #[getter]
    fn id(&self) -> Option<&str> {
        self.0.id()
    }

    #[getter]
    fn position(&self) -> usize {
        self.0.positions().0
    }

    #[getter]
    fn previous(&self) -> Option<usize> {
        self.0.positions().1
    }

    #[getter]
    fn millis(&self) -> i64 {
        self.0.millis()
    }

    #[getter]
    fn compaction(&self) -> Option<&'static str> {
        self.0.compaction()
    }

    /// For each message, its place in the history.
    fn origins(&self) -> Vec<Option<usize>> {
        self.0.origins().iter().map(|origin| origin.index()).collect()
    }

    fn stop_token_ids(&self) -> PyResult<Vec<u32>> {
        Ok(self.0.stop_token_ids().map_err(raise)?.to_vec())
    }

    fn message_index<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray1<i32>>> {
        let mut places = vec![-1; self.0.token_ids().map_err(raise)?.len()];
        for (range, origin) in py.detach(|| self.0.token_ranges()).map_err(raise)?.into_iter().zip(self.0.origins()) {
            places.get_mut(range).unwrap_or_default().fill(origin.index().map_or(-1, |index| index as i32));
        }
        Ok(PyArray1::from_vec(py, places))
    }

    fn messages<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        forms::messages(py, &self.0)
    }

    fn tools<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        convert::write_list(py, self.0.tools())
    }

    fn to_json<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        self.0.request_json(|pieces| forms::joined(py, pieces)).map_err(raise)?
    }

    fn token_ids_json<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        self.0.ids_json(|pieces| forms::joined(py, pieces)).map_err(raise)?
    }

    fn text<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        forms::text(py, &self.0)
    }

    /// The ids are not copied: the array is a read-only view that keeps this prompt alive.
    fn token_ids<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyArray1<u32>>> {
        let ids = ArrayView1::from(this.get().0.token_ids().map_err(raise)?);
        // SAFETY: a prompt's ids never change or move, and the array owns a reference to the prompt.
        let array = unsafe { PyArray1::borrow_from_array(&ids, this.clone().into_any()) };
        // SAFETY: nothing else has the new array yet. The checked way to do this takes a lock that all threads share, and
        // fails while another thread does the same for this prompt.
        unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).flags &= !npyffi::NPY_ARRAY_WRITEABLE };
        Ok(array)
    }

    fn dropped<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        convert::write(py, &self.0.dropped())
    }

    fn is_whole(&self) -> bool {
        self.0.dropped() == Default::default()
    }

    fn layers<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        convert::write(py, &self.0.layers())
    }

    fn account<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        convert::write(py, &self.0.account())
    }

    fn missing<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        convert::write(py, &self.0.missing())
    }
}
