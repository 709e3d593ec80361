//! What the core counts: a manager's running totals, and the work that the calling thread has done.

use std::sync::Arc;

use ctxmode_core::internal;
use pyo3::prelude::*;

use crate::convert;

#[pyclass(frozen, module = "ctxmode._core")]
pub struct Totals(pub Arc<internal::Totals>);

#[pymethods]
impl Totals {
    fn read(&self) -> Vec<(String, u64)> {
        self.0.read()
    }

    fn reset(&self) {
        self.0.reset();
    }
}

#[pyfunction]
pub fn work(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    convert::write(py, &internal::Work::so_far())
}
