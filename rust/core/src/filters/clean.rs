//! Tidies pasted text by shortening runs of one symbol, runs of spaces and runs of blank lines.
//!
//! Code is left unchanged, whether it is fenced, between backticks, indented, or on a line that looks like code.

use std::borrow::Cow;

const LONGEST_RUN: usize = 3;

pub fn clean(text: &str) -> Cow<'_, str> {
    let mut out = String::with_capacity(text.len());
    let mut fence: Option<&str> = None;
    let (mut blanks, mut after_code) = (0..0, false);
    for line in text.split_inclusive('\n') {
        let body = line.trim();
        if body.is_empty() && fence.is_none() {
            blanks.end += line.len();
            continue;
        }
        let marker = fence_of(body);
        let code = fence.is_some() || marker.is_some() || looks_like_code(line);
        if code || after_code {
            out.push_str(&text[blanks.clone()]);
        } else if !blanks.is_empty() && !out.is_empty() {
            out.push_str(ending(&text[blanks.clone()]));
        }
        if code {
            out.push_str(line);
        } else {
            tidy(line.trim_end(), &mut out);
            out.push_str(ending(line));
        }
        after_code = code && marker.is_none();
        fence = match fence {
            Some(open) if marker == Some(body) && body.starts_with(open) => None,
            open => open.or(marker),
        };
        blanks = blanks.end + line.len()..blanks.end + line.len();
    }
    // A blank message stays as it is, since some providers refuse an empty one.
    if out == text || out.is_empty() { text.into() } else { out.into() }
}

fn ending(line: &str) -> &'static str {
    ["\r\n", "\n"].into_iter().find(|ending| line.ends_with(ending)).unwrap_or("")
}

/// The code fence that the line opens or closes. A run of more than six marks is taken to be decoration.
fn fence_of(line: &str) -> Option<&str> {
    let mark = line.chars().next().filter(|c| matches!(c, '`' | '~'))?;
    let (fence, rest) = line.split_at(line.len() - line.trim_start_matches(mark).len());
    ((3..=6).contains(&fence.len()) && !rest.contains(mark)).then_some(fence)
}

fn looks_like_code(line: &str) -> bool {
    let body = line.trim();
    line.starts_with("  ")
        || line.starts_with('\t')
        || body.ends_with([';', '{', '}'])
        || body.starts_with('[') && body.ends_with(']')
        || body.starts_with('<') && body.ends_with('>')
        || body.contains(" = ")
        || body.contains("```")
        || ["$ ", ">>> ", "//", "/*", "#!", "def ", "class ", "import ", "@@ "]
            .iter()
            .any(|start| body.starts_with(start))
}

/// Appends a line of prose to `out`, with its long runs shortened.
fn tidy(line: &str, out: &mut String) {
    let mut rest = line;
    while let Some(c) = rest.chars().next() {
        let mut length = rest.len() - rest.trim_start_matches(c).len();
        if c == '`' {
            length = rest[length..].find(&rest[..length]).map_or(rest.len(), |inner| inner + 2 * length);
        }
        let (run, after) = rest.split_at(length);
        // Symbols inside a word or a number carry meaning, as in the masked number 138****5678, so they stay.
        let inside = out.ends_with(|c: char| c.is_ascii_alphanumeric())
            && after.starts_with(|c: char| c.is_ascii_alphanumeric());
        let kept = match c {
            ' ' | '\u{3000}' | '\u{a0}' => 1,
            '!' | '?' => LONGEST_RUN,
            '*' | '#' | '•' | '★' | '⭐' if length <= 6 * c.len_utf8() => usize::MAX,
            _ if c.is_alphanumeric() || inside || matches!(c, '`' | '\t' | '(' | ')' | '[' | ']' | '{' | '}') => {
                usize::MAX
            }
            _ => LONGEST_RUN,
        };
        out.extend(run.chars().take(kept));
        rest = after;
    }
}
