//! The records of one log in the memory store, whose lock guards them.

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::errors::raise;

#[pyclass(module = "ctxmode._core")]
pub struct Shelf(ctxmode_core::Shelf);

#[pymethods]
impl Shelf {
    #[new]
    fn new() -> Self {
        Self(Default::default())
    }

    fn push(&mut self, record: &[u8]) {
        self.0.push(record);
    }

    fn read<'py>(&self, py: Python<'py>, start: usize) -> PyResult<Vec<Bound<'py, PyBytes>>> {
        let mut records = Vec::new();
        self.0.read(start, |record| records.push(PyBytes::new(py, record))).map_err(raise)?;
        Ok(records)
    }
}
