//! Parses JSON into slices of the original text, so that the parts that a filter keeps are unchanged.
//!
//! `serde_json::Value` would rewrite `1.10` and a 20-digit order number, and drop a repeated key.

use std::borrow::Cow;
use std::iter::Peekable;

/// Values nested deeper than this are left unparsed, so that no input can overflow the stack.
const MAX_DEPTH: usize = 48;

pub(super) enum Json<'a> {
    /// A string with its quotes, a number, or a constant.
    Scalar(&'a str),
    TooDeep(&'a str),
    Array(Vec<Json<'a>>),
    Object(Vec<(&'a str, Json<'a>)>),
}

pub(super) fn is_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[', '"']) && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

/// The brackets and scalars of valid JSON, with their offsets.
pub(super) fn pieces(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let gap = |c: char| c.is_ascii_whitespace() || c == ',' || c == ':';
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + text[end..].find(|c| !gap(c))?;
        let rest = &text[start..];
        let length = match rest.as_bytes()[0] {
            b'{' | b'}' | b'[' | b']' => 1,
            b'"' => {
                let mut escaped = false;
                let closes = |byte| {
                    !std::mem::replace(&mut escaped, false)
                        && (byte == b'"' || {
                            escaped = byte == b'\\';
                            false
                        })
                };
                rest.bytes().skip(1).position(closes)? + 2
            }
            _ => rest.find(|c| gap(c) || c == '}' || c == ']').unwrap_or(rest.len()),
        };
        end = start + length;
        Some((start, &rest[..length]))
    })
}

/// The text of a quoted string.
pub(super) fn unquote(string: &str) -> Cow<'_, str> {
    let inner = string.trim_matches('"');
    if string.contains('\\') {
        serde_json::from_str::<String>(string).map_or(inner.into(), Cow::Owned)
    } else {
        inner.into()
    }
}

impl<'a> Json<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        is_json(text).then(|| Self::next(text, &mut pieces(text).peekable(), 0))?
    }

    fn next(
        text: &'a str,
        pieces: &mut Peekable<impl Iterator<Item = (usize, &'a str)>>,
        depth: usize,
    ) -> Option<Self> {
        let (start, piece) = pieces.next()?;
        Some(match piece {
            "[" | "{" if depth == MAX_DEPTH => {
                let mut open = 1;
                let (end, _) = pieces.find(|(_, piece)| {
                    open += i64::from(matches!(*piece, "[" | "{")) - i64::from(matches!(*piece, "]" | "}"));
                    open == 0
                })?;
                Self::TooDeep(&text[start..=end])
            }
            "[" => {
                let mut items = Vec::new();
                while pieces.next_if(|(_, piece)| *piece == "]").is_none() {
                    items.push(Self::next(text, pieces, depth + 1)?);
                }
                Self::Array(items)
            }
            "{" => {
                let mut fields = Vec::new();
                while let Some((_, key)) = pieces.next().filter(|(_, piece)| *piece != "}") {
                    fields.push((key, Self::next(text, pieces, depth + 1)?));
                }
                Self::Object(fields)
            }
            _ => Self::Scalar(piece),
        })
    }

    /// Removes the fields that no path selects, and returns whether any path matched.
    fn select(&mut self, paths: &[&str]) -> bool {
        match self {
            Self::Scalar(_) | Self::TooDeep(_) => false,
            Self::Array(items) => items.iter_mut().map(|item| item.select(paths)).filter(|&found| found).count() > 0,
            Self::Object(fields) => {
                fields.retain_mut(|(key, value)| {
                    let key = unquote(key);
                    let inner: Vec<_> =
                        paths.iter().filter_map(|path| path.strip_prefix(&*key)?.strip_prefix('.')).collect();
                    let empty = matches!(value, Self::Array(items) if items.is_empty());
                    paths.contains(&&*key) || !inner.is_empty() && (empty || value.select(&inner))
                });
                !fields.is_empty()
            }
        }
    }
}

/// Reduces JSON to the given fields. A field is a dotted path, and may pass through arrays, as in `items.name`.
///
/// Returns `None` if the text is not JSON or has none of the fields, which is typical of a tool's error message.
pub fn keep_fields(text: &str, fields: &[String]) -> Option<String> {
    let mut json = Json::parse(text)?;
    json.select(&fields.iter().map(String::as_str).collect::<Vec<_>>()).then(|| super::shorten::compact(&json))
}
