//! A manager's running totals.

use pyo3::prelude::*;

use crate::context::Context;
use crate::convert;
use crate::errors::raise;

/// The cause of a compaction or None, and the rule of each slot change.
type Notable<'a, 'py> = (Bound<'py, PyAny>, Vec<&'a str>);

#[pyclass(frozen, module = "ctxmode._core")]
pub struct Tally(ctxmode_core::Tally);

#[pymethods]
impl Tally {
    #[new]
    fn new() -> Self {
        Self(Default::default())
    }

    fn add<'a, 'py>(&self, py: Python<'py>, context: &'a Context) -> PyResult<Option<Notable<'a, 'py>>> {
        let notable = self.0.add(&context.inner).map_err(raise)?;
        notable.map(|notable| Ok((convert::write(py, &notable.compaction)?, notable.rules))).transpose()
    }

    fn totals(&self) -> Vec<(&'static str, u64)> {
        self.0.totals().collect()
    }
}
