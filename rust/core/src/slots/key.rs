//! Validates slot keys, and matches them against patterns.
//!
//! A full key has two or more dotted parts, such as `user.name`. Keys are written into prompts, so a key may not
//! contain anything that could end its line.

pub(super) const ENTITY: &str = "entity.";
pub(super) const CONSTRAINT: &str = "constraint.";
const MAX_CHARS: usize = 128;

/// Validates a key and returns its full form. A key without a dot gets a prefix: `size` becomes `entity.size`.
pub fn full_key(key: &str) -> Result<String, String> {
    if key.contains('*') {
        return Err("a slot key cannot contain '*'".into());
    }
    check(key).map_err(|fault| format!("a slot key {fault}"))?;
    Ok(if key.contains('.') { key.to_owned() } else { format!("{ENTITY}{key}") })
}

/// Like [`full_key`], for a pattern in which `*` stands for any text.
pub(super) fn full_pattern(pattern: &str) -> Result<String, &'static str> {
    check(pattern)?;
    Ok(match pattern {
        "*.*" => "*".to_owned(),
        _ if pattern.contains('.') || pattern.starts_with('*') => pattern.to_owned(),
        _ => format!("{ENTITY}{pattern}"),
    })
}

fn check(key: &str) -> Result<(), &'static str> {
    if key.strip_prefix(ENTITY).unwrap_or(key).chars().count() > MAX_CHARS {
        Err("has at most 128 characters")
    } else if key.split('.').any(|part| part.is_empty() || part.trim() != part) {
        Err("has no part that is empty or that starts or ends with a space")
    } else if key.contains(needs_quotes) || key.contains(": ") {
        Err("has no line break, control character, double quote or ': '")
    } else {
        Ok(())
    }
}

/// Whether the character could pass for the end of a line or of a quoted value.
pub(super) fn needs_quotes(c: char) -> bool {
    c.is_control() || matches!(c, '"' | '\u{2028}' | '\u{2029}')
}

pub(super) fn matches(pattern: &str, key: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == key };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = key.strip_prefix(head).and_then(|key| key.strip_suffix(tail));
    between.and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
}
