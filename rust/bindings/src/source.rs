//! Takes a history out of Python's objects, so that it can be read while other threads run.
//!
//! A long list is written as a request's body. That costs little beside converting it, and the core then reads only what
//! no earlier request had.

use std::sync::Arc;

use ctxmode_core::internal::{self, Engine, Instructions, MAX_MESSAGE_BYTES};
use ctxmode_core::{Message, Result};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyDict, PyList, PyString};

use crate::context::HEAVY_BYTES;
use crate::convert::{self, Reader};
use crate::history::Body;

/// Hashing and comparing are so much quicker than encoding that only this many bytes of them are heavy work.
pub const HEAVY_TO_READ: usize = HEAVY_BYTES * 64;
const LONG_LIST: usize = 16;
/// What lies deeper is left to the conversion, which enforces the limit on depth.
const PLAIN_DEPTH: usize = 16;

type Bytes = Box<dyn AsRef<[u8]> + Send + Sync>;

pub enum Source {
    Bytes(Bytes),
    Body(Arc<internal::Body>),
    Messages(Vec<Message>),
}

impl Source {
    /// Returns it with whether reading it is heavy work.
    pub fn of(history: &Bound<PyAny>) -> Result<(Self, bool)> {
        if let Ok(Body(body, len)) = history.cast::<Body>().map(Bound::get) {
            return Ok((Self::Body(body.clone()), *len > HEAVY_TO_READ));
        }
        let bytes: Option<Bytes> = match history.cast::<PyList>() {
            Ok(list) => (list.len() >= LONG_LIST).then(|| body_of(list)).flatten().map(|body| Box::new(body) as _),
            Err(_) => history.extract::<PyBackedBytes>().ok().map(|raw| Box::new(raw) as _),
        };
        match bytes {
            Some(bytes) => {
                let is_heavy = (*bytes).as_ref().len() > HEAVY_TO_READ;
                Ok((Self::Bytes(bytes), is_heavy))
            }
            None => {
                convert::messages(history).map(|(messages, bytes)| (Self::Messages(messages), bytes > HEAVY_BYTES * 4))
            }
        }
    }

    pub fn read(self, engine: Arc<Engine>, user: &[u8], given: Arc<Instructions>) -> Result<internal::History> {
        match self {
            Self::Bytes(bytes) => internal::History::of_body(engine, internal::Body::new(bytes, user)?.into(), given),
            Self::Body(body) => internal::History::of_body(engine, body, given),
            Self::Messages(messages) => internal::History::of_messages(engine, messages, given),
        }
    }
}

/// Returns nothing for a list with a fault, so that the conversion names the cause.
fn body_of(messages: &Bound<PyList>) -> Option<Vec<u8>> {
    let mut body = br#"{"messages":["#.to_vec();
    for message in messages {
        let (start, limit) = (body.len(), body.len() + MAX_MESSAGE_BYTES);
        write(&mut body, &message, 0, limit).filter(|()| body[start] == b'{' && body.len() <= limit)?;
        body.push(b',');
    }
    close(&mut body, b']');
    body.push(b'}');
    Some(body)
}

/// Writes a value as JSON, unless `out` has passed `limit` bytes.
fn write(out: &mut Vec<u8>, value: &Bound<PyAny>, depth: usize, limit: usize) -> Option<()> {
    if depth > PLAIN_DEPTH || out.len() > limit {
        return None;
    }
    if let Ok(text) = value.cast_exact::<PyString>() {
        return write_text(out, text.to_str().ok()?);
    }
    if let Ok(dict) = value.cast_exact::<PyDict>() {
        out.push(b'{');
        for (key, item) in dict {
            write_text(out, key.cast::<PyString>().ok()?.to_str().ok()?)?;
            out.push(b':');
            write(out, &item, depth + 1, limit)?;
            out.push(b',');
        }
        close(out, b'}');
    } else if let Ok(list) = value.cast_exact::<PyList>() {
        out.push(b'[');
        list.iter().try_for_each(|item| write(out, &item, depth + 1, limit).map(|()| out.push(b',')))?;
        close(out, b']');
    } else {
        serde_json::to_writer(out, &Reader::default().json(value, depth + 1).ok()?).ok()?;
    }
    Some(())
}

fn write_text(out: &mut Vec<u8>, text: &str) -> Option<()> {
    // Most texts have nothing to escape. The test has no branch, so that it is vectorized.
    if text.bytes().fold(false, |has, byte| has | (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
        return serde_json::to_writer(out, text).ok();
    }
    [&b"\""[..], text.as_bytes(), b"\""].iter().for_each(|piece| out.extend_from_slice(piece));
    Some(())
}

/// Ends a list or an object, each of whose items has been followed by a comma.
fn close(out: &mut Vec<u8>, bracket: u8) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}
