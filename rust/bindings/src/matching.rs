//! Compares plain Python values with stored messages where they are, so that an unchanged history is not converted.
//!
//! Anything but exactly the same dicts, lists and scalars is left to the conversion and to the core's own comparison.

use std::sync::Arc;

use ctxmode_core::internal::{Draft, Json};
use ctxmode_core::{Content, Message, Result};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString};

/// A shorter history is compared so quickly that keeping its texts would not be worth the memory.
const LONG_HISTORY: usize = 64;

/// A stored text as a Python string. Only a text that is not ASCII has one, since Python would have to encode its own
/// copy of that on every turn to compare it.
type Twin = Option<(Arc<str>, Py<PyString>)>;

/// The twin of each message's text.
#[derive(Default)]
struct Twins(Vec<Twin>);

/// How many of the first items of `given` are the same as the session's messages.
pub fn common_prefix(given: &Bound<PyAny>, draft: &Draft) -> Result<usize> {
    let Ok(list) = given.cast::<PyList>() else { return Ok(0) };
    draft.with_form(|Twins(twins)| {
        twins.resize_with(if draft.length() > LONG_HISTORY { draft.length() } else { 0 }, || None);
        let mut twins = twins.iter_mut();
        Ok(list
            .iter()
            .zip(draft.messages()?)
            .take_while(|(given, stored)| is_message(given, stored, twins.next()))
            .count())
    })
}

fn is_text(given: &Bound<PyAny>, stored: &Arc<str>, twin: Option<&mut Twin>) -> bool {
    let Ok(given) = given.cast_exact::<PyString>() else { return false };
    if let Some(Some((_, known))) =
        twin.as_deref().filter(|twin| twin.as_ref().is_some_and(|(own, _)| Arc::ptr_eq(own, stored)))
    {
        return given.as_any().eq(known).unwrap_or(false);
    }
    let is_same = given.to_str().is_ok_and(|text| *text == **stored);
    if let Some(twin) = twin.filter(|_| is_same && given.len().is_ok_and(|chars| chars < stored.len())) {
        *twin = Some((stored.clone(), PyString::new(given.py(), stored).unbind()));
    }
    is_same
}

fn is_message(given: &Bound<PyAny>, stored: &Message, mut twin: Option<&mut Twin>) -> bool {
    let len = 1 + usize::from(!matches!(stored.content, Content::Absent)) + stored.rest().count();
    has_fields(given, len, |name, value| match (name, &stored.content) {
        ("role", _) => text(value) == Some(stored.role.name()),
        ("content", Content::Text(own)) => is_text(value, own, twin.take()),
        ("content", Content::Parts(parts)) => is_list(value, parts),
        ("content", Content::Null) => value.is_none(),
        _ => stored.rest().find(|(own, _)| *own == name).is_some_and(|(_, own)| is_value(value, own)),
    })
}

fn is_value(given: &Bound<PyAny>, stored: &Json) -> bool {
    match stored {
        Json::Null => given.is_none(),
        Json::Bool(flag) => given.cast::<PyBool>().is_ok_and(|given| given.is_true() == *flag),
        Json::Number(number) => match number.as_i64() {
            Some(whole) => given.cast_exact::<PyInt>().is_ok_and(|given| *given == whole),
            None => {
                number.is_f64()
                    && given.cast_exact::<PyFloat>().is_ok_and(|given| Some(given.value()) == number.as_f64())
            }
        },
        Json::String(own) => text(given) == Some(own),
        Json::Array(items) => is_list(given, items),
        Json::Object(fields) => {
            has_fields(given, fields.len(), |name, value| fields.get(name).is_some_and(|own| is_value(value, own)))
        }
    }
}

fn is_list(given: &Bound<PyAny>, stored: &[Json]) -> bool {
    let list = given.cast_exact::<PyList>().ok().filter(|list| list.len() == stored.len());
    list.is_some_and(|list| list.iter().zip(stored).all(|(given, stored)| is_value(&given, stored)))
}

fn has_fields(given: &Bound<PyAny>, len: usize, mut is_own: impl FnMut(&str, &Bound<PyAny>) -> bool) -> bool {
    let fields = given.cast_exact::<PyDict>().ok().map(PyDictMethods::iter).filter(|fields| fields.len() == len);
    fields
        .is_some_and(|fields| fields.take(len).all(|(key, value)| text(&key).is_some_and(|name| is_own(name, &value))))
}

fn text<'a>(value: &'a Bound<PyAny>) -> Option<&'a str> {
    value.cast_exact::<PyString>().ok()?.to_str().ok()
}
