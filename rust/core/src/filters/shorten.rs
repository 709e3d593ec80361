//! Cuts a large tool result down to a token limit, and marks each cut.
//!
//! JSON keeps its structure as far as possible: lists and strings are truncated first, and only then do objects lose
//! fields or depth. Other text keeps its first and last lines.

use super::json::{Json, unquote};

/// A draft with more bytes than this for each allowed token is rejected without being counted. The cost of counting
/// then depends on the limit and not on the size of the input.
const BYTES_PER_TOKEN: usize = 16;

#[derive(Clone, Copy)]
struct SizeLimits {
    items: usize,
    chars: usize,
    fields: usize,
    depth: usize,
    /// Writing stops past this length.
    bytes: usize,
}

const WHOLE: SizeLimits =
    SizeLimits { items: usize::MAX, chars: usize::MAX, fields: usize::MAX, depth: usize::MAX, bytes: usize::MAX };

pub fn shorten(text: &str, limit: usize, count: &dyn Fn(&str) -> usize) -> String {
    let bytes = limit.saturating_mul(BYTES_PER_TOKEN);
    let fits = |draft: &str| draft.len() <= bytes && count(draft) <= limit;
    if fits(text) {
        return text.to_owned();
    }
    let most = bytes.min(text.len());
    let Some(json) = Json::parse(text) else {
        return largest(most, |kept| head_and_tail(text, kept), &fits).unwrap_or_default();
    };
    let draft = |limits| {
        let mut out = String::new();
        write(&json, SizeLimits { bytes, ..limits }, &mut out);
        out
    };
    let least = SizeLimits { items: 1, chars: 48, ..WHOLE };
    // One long string beside short lists can leave much of the limit unused. So once the number of items is chosen, a
    // second search lengthens only the strings.
    let by_items = |n: usize| SizeLimits { items: n + 1, chars: n.saturating_mul(16).saturating_add(48), ..WHOLE };
    let best = search(most, |n| fits(&draft(by_items(n)))).map(by_items);
    best.and_then(|limits| largest(most, |n| draft(SizeLimits { chars: limits.chars + n, ..limits }), &fits))
        .or_else(|| largest(most, |n| draft(SizeLimits { fields: n + 24, ..least }), &fits))
        .or_else(|| largest(most.min(48), |n| draft(SizeLimits { fields: 24, depth: n + 1, ..least }), &fits))
        .or_else(|| largest(24, |n| draft(SizeLimits { fields: n, depth: 1, chars: 16, ..least }), &fits))
        .or_else(|| ["\"…\"", "0"].into_iter().find(|mark| fits(mark)).map(String::from))
        .unwrap_or_default()
}

/// Returns as much of the text from character `offset` on as `fits` allows, with a mark that gives the next offset.
///
/// A page has at least one character until the text runs out, so that a reader reaches the end under any limit.
pub fn page(text: &str, offset: usize, limit: usize, fits: &dyn Fn(&str) -> bool) -> String {
    let rest = text.char_indices().nth(offset).map_or("", |(at, _)| &text[at..]);
    let (most, total) = (limit.saturating_mul(BYTES_PER_TOKEN), offset + rest.chars().count());
    if rest.len() <= most && fits(rest) {
        return rest.to_owned();
    }
    let draft = |bytes: usize| match rest.split_at(rest.ceil_char_boundary(bytes + 1)) {
        (all, "") => all.to_owned(),
        (part, _) => format!("{part}\n[continues at offset {} of {total}]", offset + part.chars().count()),
    };
    largest(most.min(rest.len()), draft, fits).unwrap_or_else(|| draft(0))
}

/// Searches `0..=most` for a number that passes. It is the largest such number if all smaller ones pass too.
fn search(most: usize, passes: impl Fn(usize) -> bool) -> Option<usize> {
    let (mut good, mut bad) = (passes(0).then_some(0)?, most + 1);
    while bad - good > 1 {
        // Doubling first, because most answers are small and a large draft is slow to count.
        let next = (good + (bad - good) / 2).min(2 * good + 1);
        if passes(next) { good = next } else { bad = next }
    }
    Some(good)
}

/// The largest of the drafts numbered `0..=most` that fits.
fn largest(most: usize, draft: impl Fn(usize) -> String, fits: &dyn Fn(&str) -> bool) -> Option<String> {
    search(most, |n| fits(&draft(n))).map(draft)
}

/// About `kept` bytes of the text, two thirds of them from its start, in whole lines or words where that loses little.
fn head_and_tail(text: &str, kept: usize) -> String {
    let head = &text[..text.floor_char_boundary(kept - kept / 3)];
    let tail = &text[text.ceil_char_boundary(text.len() - kept / 3)..];
    let breaks = ['\n', ' '].into_iter();
    let head =
        breaks.clone().find_map(|c| head.rsplit_once(c).filter(|(a, b)| a.len() > b.len())).map_or(head, |(a, _)| a);
    let tail =
        breaks.clone().find_map(|c| tail.split_once(c).filter(|(a, b)| a.len() < b.len())).map_or(tail, |(_, b)| b);
    format!("{head}\n[… {} characters cut …]\n{tail}", text[head.len()..text.len() - tail.len()].chars().count())
}

pub(super) fn compact(json: &Json) -> String {
    let mut out = String::new();
    write(json, WHOLE, &mut out);
    out
}

fn write(json: &Json, limits: SizeLimits, out: &mut String) {
    let inner = SizeLimits { depth: limits.depth.saturating_sub(1), ..limits };
    let some = |most: usize| if limits.depth == 0 { 0 } else { most };
    match json {
        Json::Scalar(text) if text.len() <= limits.chars => out.push_str(text),
        Json::Scalar(text) if text.starts_with('"') => write_string(text, limits.chars, out),
        Json::Scalar(text) | Json::TooDeep(text) => {
            out.push_str(if text.len() <= limits.chars { text } else { "\"…\"" })
        }
        Json::Array(items) => {
            let more = |n| format!("\"… {n} more items\"");
            // A few short numbers or codes take fewer tokens than the mark that would replace them.
            let few =
                items.len() <= 4 && items.iter().all(|item| matches!(item, Json::Scalar(text) if text.len() <= 12));
            let kept = if few { items.len() } else { some(limits.items) };
            write_list(['[', ']'], items, kept, limits.bytes, more, |item, out| write(item, inner, out), out);
        }
        Json::Object(fields) => {
            let field = |(key, value): &(&str, Json), out: &mut String| {
                out.extend([key, ":"]);
                write(value, inner, out);
            };
            write_list(
                ['{', '}'],
                fields,
                some(limits.fields),
                limits.bytes,
                |n| format!("\"…\":\"{n} more fields\""),
                field,
                out,
            );
        }
    }
}

fn write_list<T>(
    [open, close]: [char; 2],
    all: &[T],
    kept: usize,
    bytes: usize,
    more: impl Fn(usize) -> String,
    one: impl Fn(&T, &mut String),
    out: &mut String,
) {
    out.push(open);
    for (at, item) in all.iter().enumerate() {
        if at > 0 {
            out.push(',');
        }
        if at == kept || out.len() > bytes {
            out.push_str(&more(all.len() - at));
            break;
        }
        one(item, out);
    }
    out.push(close);
}

fn write_string(quoted: &str, chars: usize, out: &mut String) {
    let text = unquote(quoted);
    let cut = text.char_indices().nth(chars).map(|(at, _)| format!("{}…", &text[..at]));
    // The string is serialized again even if it is not cut, because `\u4e2d` takes several times the tokens of 中.
    out.push_str(&serde_json::Value::from(cut.map_or(text, Into::into)).to_string());
}
