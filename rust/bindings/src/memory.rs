//! The core's memory store, with the methods of the Python package's `Store`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ctxmode_core::internal::{self, Key, Tail};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyString};

use crate::context::slices;
use crate::errors::raise;

/// A namespace, a user, a session and a kind.
pub type KeyParts<'py> = [Bound<'py, PyString>; 4];
type TailFields = (Option<Vec<u8>>, usize, Vec<Vec<u8>>, Option<Vec<u8>>);

/// Keeps lone surrogates as they are, so that no two of Python's strings name the same log.
pub fn bytes_of(text: &Bound<PyString>) -> PyResult<Box<[u8]>> {
    match text.to_str() {
        Ok(text) => Ok(text.as_bytes().into()),
        Err(_) => Ok(text.call_method1("encode", ("utf-8", "surrogatepass"))?.cast::<PyBytes>()?.as_bytes().into()),
    }
}

pub fn key_of([namespace, user, session, kind]: &KeyParts) -> PyResult<Arc<Key>> {
    let (namespace, user) = (bytes_of(namespace)?, bytes_of(user)?);
    Ok(Key { namespace, user, session: bytes_of(session)?, kind: bytes_of(kind)? }.into())
}

/// A time that is too long to hold is as good as for ever.
pub fn duration(seconds: Option<f64>) -> Option<Duration> {
    seconds.map(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX))
}

fn fields(tail: Tail) -> TailFields {
    (tail.log_id.map(|id| id.to_vec()), tail.start, tail.records, tail.checkpoint)
}

#[pyclass(frozen, module = "ctxmode._core")]
pub struct MemoryStore(pub Arc<internal::MemoryStore>);

#[pymethods]
impl MemoryStore {
    #[new]
    fn new(max_bytes: usize) -> Self {
        Self(internal::MemoryStore::new(max_bytes).into())
    }

    fn append(
        &self,
        key: KeyParts,
        log_id: &[u8],
        position: usize,
        records: Vec<PyBackedBytes>,
        ttl: Option<f64>,
        checkpoint: Option<&[u8]>,
    ) -> PyResult<Option<TailFields>> {
        let key = key_of(&key)?;
        let append = || {
            let mut store = self.0.at(Instant::now());
            let is_done = store.append(&key, log_id, position, &slices(&records), duration(ttl), checkpoint)?;
            (!is_done).then(|| store.read(&key, Some(log_id), position, None).map(fields)).transpose()
        };
        append().map_err(raise)
    }

    fn read(&self, key: KeyParts, log_id: Option<&[u8]>, position: usize, ttl: Option<f64>) -> PyResult<TailFields> {
        let key = key_of(&key)?;
        let tail = self.0.at(Instant::now()).read(&key, log_id, position, duration(ttl));
        tail.map(fields).map_err(raise)
    }

    fn read_range(&self, key: KeyParts, log_id: &[u8], start: usize, end: usize) -> PyResult<Vec<Vec<u8>>> {
        let key = key_of(&key)?;
        let records = self.0.at(Instant::now()).read_range(&key, log_id, start..end);
        records.map_err(raise)
    }

    /// `start` is the log's id, the length to take, and the end of the last record that is taken.
    fn fork(
        &self,
        key: KeyParts,
        start: (PyBackedBytes, usize, PyBackedBytes),
        new_key: KeyParts,
        new_id: &[u8],
        ttl: Option<f64>,
    ) -> PyResult<bool> {
        let (key, new_key, start) = (key_of(&key)?, key_of(&new_key)?, (&*start.0, start.1, &*start.2));
        let is_done = self.0.at(Instant::now()).fork(&key, start, &new_key, new_id, duration(ttl));
        is_done.map_err(raise)
    }

    fn delete(&self, key: KeyParts, log_id: Option<&[u8]>, length: Option<usize>) -> PyResult<bool> {
        let key = key_of(&key)?;
        Ok(self.0.at(Instant::now()).delete(&key, log_id, length))
    }

    fn replace(
        &self,
        key: KeyParts,
        log_id: &[u8],
        length: usize,
        new_id: &[u8],
        records: Vec<PyBackedBytes>,
        ttl: Option<f64>,
    ) -> PyResult<bool> {
        let key = key_of(&key)?;
        let old = (log_id, length);
        let is_done = self.0.at(Instant::now()).replace(&key, old, new_id, &slices(&records), duration(ttl));
        is_done.map_err(raise)
    }

    fn keys<'py>(
        &self,
        namespace: &Bound<'py, PyString>,
        user: Option<&Bound<PyString>>,
        expiring_within: Option<f64>,
    ) -> PyResult<Vec<Vec<Bound<'py, PyAny>>>> {
        let (py, namespace, user) = (namespace.py(), bytes_of(namespace)?, user.map(bytes_of).transpose()?);
        let keys = self.0.at(Instant::now()).keys(&namespace, user.as_deref(), duration(expiring_within));
        let text = |part: &[u8]| PyBytes::new(py, part).call_method1(intern!(py, "decode"), ("utf-8", "surrogatepass"));
        let parts =
            |key: &Arc<Key>| [&*key.namespace, &key.user, &key.session, &key.kind].map(text).into_iter().collect();
        keys.iter().map(parts).collect()
    }
}
