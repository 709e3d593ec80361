//! A served prompt. Each of its forms is made when it is asked for.

use std::sync::Arc;

use numpy::ndarray::ArrayView1;
use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::convert;
use crate::errors::raise;

#[pyclass(frozen, module = "ctxmode._core")]
pub struct Prompt(pub Arc<ctxmode_core::Prompt>);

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
    fn exact(&self) -> PyResult<bool> {
        self.0.is_exact().map_err(raise)
    }

    #[getter]
    fn id(&self) -> Option<&str> {
        self.0.id()
    }

    #[getter]
    fn position(&self) -> usize {
        self.0.position
    }

    #[getter]
    fn previous(&self) -> Option<usize> {
        self.0.previous
    }

    #[getter]
    fn millis(&self) -> i64 {
        self.0.millis
    }

    fn messages<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        convert::write_messages(py, self.0.messages().map_err(raise)?)
    }

    fn tools<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        convert::write_list(py, self.0.tools().map_err(raise)?)
    }

    fn text<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyString>> {
        PyString::from_bytes(py, &self.0.text().map_err(raise)?)
    }

    /// The ids are not copied: the array is a read-only view that keeps this prompt alive.
    fn token_ids<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyArray1<u32>>> {
        let ids = ArrayView1::from(&**this.get().0.ids().map_err(raise)?);
        // SAFETY: a prompt's ids never change or move, and the array owns a reference to the prompt.
        let array = unsafe { PyArray1::borrow_from_array(&ids, this.clone().into_any()) };
        array.try_readwrite()?.make_nonwriteable();
        Ok(array)
    }

    fn layers<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        convert::write(py, &self.0.layers().map_err(raise)?)
    }

    fn account<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        convert::write(py, &self.0.account().map_err(raise)?)
    }
}
