//! Hides the parts of a message that are not the user's own words: code, logs, markup and quotations.
//!
//! The result is as long as the message, byte for byte, so a range of one is a range of the other. A block becomes line
//! breaks, and so belongs to no sentence. A quotation becomes one meaningless word, and so stays inside its sentence.

use std::iter::repeat_n;

/// The marks that open and close a quotation.
const QUOTES: [(char, char); 9] =
    [('"', '"'), ('`', '`'), ('\'', '\''), ('‘', '’'), ('“', '”'), ('„', '“'), ('«', '»'), ('「', '」'), ('『', '』')];

/// The most bytes that a line can have if it holds both a block and words of the user.
const LONGEST_SHARED_LINE: usize = 1000;

pub fn hide_pasted(message: &str) -> String {
    let mut own = String::with_capacity(message.len());
    let mut rest = message;
    while let Some(line) = rest.split_inclusive('\n').next() {
        let (shown, end) = if let Some(fence) = line.find("```") {
            (fence, rest[fence + 3..].find("```").map_or(rest.len(), |length| fence + length + 6))
        } else if let Some(tag) = opening_tag(line) {
            let closing = format!("</{tag}>");
            (0, rest.find(&closing).map_or(rest.len(), |at| at + closing.len()))
        } else {
            (if is_prose(line) { line.len() } else { 0 }, line.len())
        };
        // Searching a long line again after each of its blocks would be quadratic, so the rest of it is hidden too.
        let end = if line.len() > LONGEST_SHARED_LINE && shown < line.len() { end.max(line.len()) } else { end };
        own.push_str(&rest[..shown]);
        own.extend(repeat_n('\n', end - shown));
        rest = &rest[end..];
    }
    hide_quotations(&own)
}

/// The name in a line such as `<document>`.
fn opening_tag(line: &str) -> Option<&str> {
    let (name, _) = line.strip_prefix('<')?.split_once(['>', ' '])?;
    (name.starts_with(char::is_alphabetic) && line.trim_end().ends_with('>')).then_some(name)
}

/// Code and logs are indented, marked at the start, or have far more symbols and digits than sentences do.
fn is_prose(line: &str) -> bool {
    let symbols = line
        .bytes()
        .filter(|byte| matches!(byte, b'(' | b')' | b'/' | b':'..=b'>' | b'['..=b'_' | b'{'..=b'}'))
        .count();
    let digits = line.bytes().filter(u8::is_ascii_digit).count();
    let is_marked =
        [">", "#", "//", "$ ", "\t"].iter().any(|mark| line.starts_with(mark)) || line.trim_end().contains("    ");
    !is_marked && (symbols < 3 || (symbols * 2 + digits) * 5 < line.len())
}

fn hide_quotations(text: &str) -> String {
    let mut own = String::with_capacity(text.len());
    // A mark that was never closed is not looked for again, which keeps this linear.
    let mut unclosed = [false; QUOTES.len()];
    let mut copied = 0;
    for (at, mark) in text.char_indices().filter(|&(_, c)| !c.is_ascii() || matches!(c, '"' | '`' | '\'')) {
        let Some(kind) = QUOTES.iter().position(|pair| pair.0 == mark) else { continue };
        // An apostrophe or an inch mark follows a letter or a digit, and an apostrophe may also precede one.
        let follows_word =
            mark.is_ascii() && text[..at].ends_with(|c: char| c.is_ascii_alphanumeric() || c.is_lowercase());
        if at < copied || unclosed[kind] || follows_word {
            continue;
        }
        let start = at + mark.len_utf8();
        let closer = QUOTES[kind].1;
        let mut ends = text[start..].match_indices(closer).map(|(length, _)| start + length + closer.len_utf8());
        match ends.find(|&end| !text[end..].starts_with(char::is_lowercase)) {
            // With no other words around it, a quotation is not attributed to anyone else.
            Some(end) if at == 0 && text[end..].trim_end().is_empty() => break,
            Some(end) => {
                own.push_str(&text[copied..start]);
                own.extend(repeat_n('x', end - start - closer.len_utf8()));
                own.push(closer);
                copied = end;
            }
            None => unclosed[kind] = true,
        }
    }
    own + &text[copied..]
}
