//! Finds the names in a text that an agent cannot guess and may need again: paths, identifiers and references.

const SHORTEST: usize = 5;
/// A longer run is encoded data, or a path that nobody types again.
const LONGEST: usize = 96;

/// Each name with the byte at which it starts, in order and with repeats.
pub fn names(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'/' | b'.' | b'-' | b'@');
    let (bytes, mut at) = (text.as_bytes(), 0);
    let runs = std::iter::from_fn(move || {
        let start = at + bytes[at..].iter().position(is_part)?;
        at = start + bytes[start..].iter().take_while(|byte| is_part(byte)).count();
        // In JSON, the letter of an escape such as `\n` is no part of the word after it.
        Some((start + usize::from(start > 0 && bytes[start - 1] == b'\\' && b"ntr".contains(&bytes[start])), at))
    });
    runs.filter(|(start, end)| end - start >= SHORTEST).filter_map(|(start, end)| {
        let run = &text[start..end];
        let rest = run.trim_start_matches(['.', '-', '@']);
        let rest = if rest.len() < run.len() { rest.trim_start_matches('/') } else { rest };
        let is_hidden_file =
            run.strip_prefix('.') == Some(rest) && is_file(rest) && !text[..start].ends_with([')', ']']);
        let rest = if is_hidden_file { run } else { rest };
        let name = rest.trim_end_matches(['.', '-', '/', '@']);
        // A closing tag is no path.
        (is_name(name) && !text[..start].ends_with('<')).then_some((end - rest.len(), name))
    })
}

fn is_name(word: &str) -> bool {
    let bytes = word.as_bytes();
    if !(SHORTEST..=LONGEST).contains(&bytes.len())
        || word.starts_with("__") && word.ends_with("__") && !word.contains('.')
    {
        return false;
    }
    let (digits, has_letter) =
        (bytes.iter().filter(|byte| byte.is_ascii_digit()).count(), bytes.iter().any(u8::is_ascii_alphabetic));
    if !has_letter {
        return digits == bytes.len();
    }
    // An address in memory is another in the next run.
    if word.starts_with("0x") && (11..=18).contains(&bytes.len()) {
        return false;
    }
    let is_camel_case = bytes[1..].iter().any(u8::is_ascii_uppercase) && bytes.iter().any(u8::is_ascii_lowercase);
    word.contains(['_', '/', '.']) || is_camel_case || digits > 0
}

/// Whether a name is that of a file: it has a folder or ends in an extension, and is no web address.
pub fn is_file(name: &str) -> bool {
    const KNOWN: [&str; 30] = [
        "py", "rs", "js", "ts", "tsx", "jsx", "go", "java", "c", "h", "cpp", "rb", "php", "sh", "sql", "md", "txt",
        "rst", "json", "yaml", "yml", "toml", "cfg", "ini", "html", "css", "xml", "csv", "log", "lock",
    ];
    let is_extension =
        |end: &&str| end.len() <= 10 && end.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
    let extension = name.rsplit_once('.').map(|(_, extension)| extension).filter(is_extension);
    !name.starts_with("//") && extension.is_some_and(|extension| name.contains('/') || KNOWN.contains(&extension))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_identifiers_and_references_are_names_and_words_are_not() {
        let text = "See ./src/main.rs, e.g. parse_args() in ArgParser. ERROR: well-known 3.14 order NO6JO3, 4421486.\\nnext_line .travis.yml at 0x70fc390ca580";
        let found: Vec<_> =
            names(text).inspect(|(at, name)| assert!(text[*at..].starts_with(name))).map(|(_, name)| name).collect();
        assert_eq!(found, ["src/main.rs", "parse_args", "ArgParser", "NO6JO3", "4421486", "next_line", ".travis.yml"]);
    }
}
