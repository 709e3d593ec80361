//! Reads from a result whether its step failed, and the line that says most about it.

use std::sync::LazyLock;

use regex::Regex;

use super::names::{is_file, names};
use super::observation::is_complaint;
use super::one_line;
use crate::message::Json;

/// The bytes that are quoted of a failure, and of any other result.
const FAILURE_BYTES: usize = 160;
const RESULT_BYTES: usize = 80;
/// How many names stand for a masked result.
const NAMES_SHOWN: usize = 6;
/// Paths in these folders fill listings and tracebacks, and are seldom what an agent works on.
const NOT_THE_WORK: [&str; 3] = ["__pycache__", "site-packages/", "node_modules/"];
/// Exit codes and errors are looked for in this many bytes at each end of a result.
const END_BYTES: usize = 2000;

fn compiled(pattern: &str) -> Option<Regex> {
    Regex::new(pattern).ok()
}

fn is_in(pattern: &Option<Regex>, text: &str) -> bool {
    pattern.as_ref().is_some_and(|pattern| pattern.is_match(text))
}

static EXIT_CODE: LazyLock<Option<Regex>> =
    LazyLock::new(|| compiled(r#"(?i-u)(?:return|exit)[ _]?(?:code|status)["'>:= ]+(-?[0-9]+)"#));
/// A result that is an error as a whole, or that has the report of a crash or of failed tests.
static FAILED: LazyLock<Option<Regex>> = LazyLock::new(|| {
    compiled(
        r#"(?-u)\A[[:punct:][:space:]]*(?i:(?:observation[0-9: ]+)?(?:error|exception|fatal|failed|failure))\b|Traceback \(most|(?m:^FAILED\b)|command not found|\A(?u:[^\n]*\n)?[[:word:]./-]+: (?u:[^\n]*)(?:No such file or directory|Permission denied|Is a directory|Not a directory)"#,
    )
});
static CAUSE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    compiled(
        r"(?-u)(?:Error|Exception)\b|(?i:\berror\b|\bfatal\b|\bpanicked\b|not found|no such|denied|timed out|\bFAIL)",
    )
});

pub struct Outcome {
    pub failed: bool,
    /// The line that names the failure. For a success, the first or the last line, or the fields of a JSON object.
    pub line: String,
    /// Whether that line is all of the result.
    pub is_all: bool,
}

impl Outcome {
    /// Fields of the result that only repeat the `command` are left out.
    pub fn of(result: &str, command: &str) -> Self {
        let head = &result[..result.floor_char_boundary(END_BYTES)];
        if is_complaint(result) {
            let line = head.lines().find(|line| is_in(&CAUSE, line)).or(head.lines().next()).unwrap_or_default();
            // It may repeat the whole command, which the step's line has already.
            let cause =
                line.rsplit_once("</").and_then(|(_, rest)| rest.split_once('>')).map_or(line, |(_, rest)| rest);
            return Self { failed: true, line: one_line(cause, FAILURE_BYTES), is_all: false };
        }
        let tail = &result[result.ceil_char_boundary(result.len().saturating_sub(END_BYTES))..];
        // A harness puts the code on the first or the last line. Anywhere else it is the content of a file.
        let edges = head.lines().take(1).chain(tail.lines().rev().take(2));
        let code = edges.filter_map(|line| EXIT_CODE.as_ref()?.captures(line)).next().map(|found| found[1].to_owned());
        let mut lines = tail.lines().map(str::trim).filter(|line| is_content(line));
        let failed = match &code {
            Some(code) if code != "0" => true,
            // A pipe hides the code of the command that failed.
            Some(_) => tail.contains("Traceback (most") || tail.contains("\nFAILED"),
            None => is_in(&FAILED, head) && !head.contains("\"error\": null") || tail.contains("Traceback (most"),
        };
        let is_all = result.len() <= END_BYTES && lines.clone().count() <= 1;
        if !failed {
            if let Some(line) = fields(result, command) {
                return Self { failed, line, is_all };
            }
            // Output ends in its verdict, and an answer in prose or data begins with it.
            let line = if code.is_some() {
                lines.next_back()
            } else {
                head.lines().map(str::trim).find(|line| is_content(line))
            };
            let line = line.unwrap_or_default();
            let unruled = if line.starts_with("===") { line.trim_matches('=') } else { line };
            let gap = if code.is_some() && !is_all && !line.is_empty() { "… " } else { "" };
            return Self { failed, line: format!("{gap}{}", one_line(unruled, RESULT_BYTES)), is_all };
        }
        let named = lines.clone().rfind(|line| line.contains("Error") || line.contains("Exception"));
        let line = named.or_else(|| lines.clone().rfind(|line| is_in(&CAUSE, line))).or(lines.next_back());
        let silent = || code.map(|code| format!("exit code {code}")).unwrap_or_default();
        Self { failed, is_all, line: line.map_or_else(silent, |line| one_line(line, FAILURE_BYTES)) }
    }
}

/// What a JSON result says beyond the `command` that asked for it.
fn fields(result: &str, command: &str) -> Option<String> {
    let json = result.trim_start().starts_with(['{', '[']).then(|| serde_json::from_str::<Json>(result).ok())??;
    described(&json, command).map(|line| one_line(&line, FAILURE_BYTES))
}

/// An object's plain fields as `key: value`, or else its first part that has any. A list is told by its first item.
fn described(json: &Json, command: &str) -> Option<String> {
    if let Some(items) = json.as_array() {
        return Some(match &items[..] {
            [] => "no items".into(),
            [only] => format!("1 item, with {}", described(only, command)?),
            [first, ..] => format!("{} items, the first with {}", items.len(), described(first, command)?),
        });
    }
    let fields = json.as_object()?;
    let plain = fields.iter().filter(|(_, value)| !(value.is_object() || value.is_array() || value.is_null()));
    let plain = plain.map(|(key, value)| (key, value.as_str().map_or_else(|| value.to_string(), Into::into)));
    let is_echo =
        |value: &str| value.len() > 2 && [',', ')'].iter().any(|end| command.contains(&format!("={value}{end}")));
    let plain: Vec<_> =
        plain.filter(|(_, value)| !is_echo(value)).map(|(key, value)| format!("{key}: {value}")).collect();
    if plain.is_empty() {
        return fields.iter().find_map(|(key, part)| Some(format!("{key}: {}", described(part, command)?)));
    }
    Some(plain.join(", "))
}

/// Whether a line is more than a rule, a fence or the harness's own framing.
fn is_content(line: &str) -> bool {
    let is_tag = line.starts_with('<') && line.ends_with('>') && !line.contains(' ');
    let is_code = line.len() < 60 && EXIT_CODE.as_ref().is_some_and(|pattern| pattern.is_match(line));
    line.contains(char::is_alphanumeric)
        && !is_tag
        && !is_code
        && !line.starts_with("```")
        && !line.ends_with([':', '$'])
}

/// The names of a result, each once and with how much it stands out there.
pub fn weighed_names(result: &str) -> Vec<(&str, u32)> {
    let mut places = rustc_hash::FxHashMap::<&str, usize>::default();
    let mut found: Vec<(&str, u32)> = Vec::new();
    let is_listing = result.contains("\n-rw-r");
    for (at, name) in names(result) {
        let (before, after) = (&result[..at], &result[at + name.len()..]);
        // The key of a JSON object is the tool's own vocabulary, and its value is what the agent asked for.
        // A bare number in a listing of files is a size.
        let is_size = || name.bytes().all(|byte| byte.is_ascii_digit()) && is_listing;
        let is_inside = |folder: &&str| name.len() >= folder.len() && name.contains(folder);
        if after.starts_with("\":") || is_size() || NOT_THE_WORK.iter().any(is_inside) {
            continue;
        }
        let is_defined = ["def ", "class ", "fn ", "function ", "func ", "struct ", "import ", "\""]
            .iter()
            .any(|word| before.ends_with(word));
        let place = *places.entry(name).or_insert(found.len());
        if place == found.len() {
            found.push((name, 0));
        }
        found[place].1 = (found[place].1 + if is_defined || is_file(name) { 3 } else { 1 }).min(6);
    }
    found
}

/// What stands for a masked result beside its mark: how it failed, and the names in it that the prompt should keep.
///
/// A name that `is_shown` elsewhere in the prompt is left out.
pub fn gist(result: &str, is_shown: impl Fn(&str) -> bool) -> String {
    let Outcome { failed, line, .. } = Outcome::of(result, "");
    // The gist of a short result must still be much shorter than it is.
    let most = NAMES_SHOWN.min(result.len() / 400);
    let mut names = if most > 0 { weighed_names(result) } else { Vec::new() };
    names.sort_by_key(|&(_, weight)| std::cmp::Reverse(weight));
    let is_new = |name: &&str| !(is_shown(name) || failed && line.contains(name));
    let names: Vec<_> = names.into_iter().map(|(name, _)| name).filter(is_new).take(most).collect();
    let failure = failed.then(|| format!("; it failed: {line}"));
    failure.into_iter().chain((!names.is_empty()).then(|| format!("; it names {}", names.join(", ")))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_named_by_the_line_that_gives_its_cause() {
        let cases = [
            (
                "<returncode>1</returncode>\n<output>\nTraceback (most recent call last):\n  File \"a.py\"\nKeyError: 'x'\n</output>",
                true,
                "KeyError: 'x'",
            ),
            ("<returncode>1</returncode>\n<output>\n</output>", true, "exit code 1"),
            (
                "make: *** No rule to make target 'all'.\n[exit code: 2]",
                true,
                "make: *** No rule to make target 'all'.",
            ),
            ("Error: flight HAT001 not available", true, "Error: flight HAT001 not available"),
            ("{\"error\": \"timeout\"}", true, "{\"error\": \"timeout\"}"),
            ("<returncode>0</returncode>\n<output>\nraise ValueError()\n3 passed\n</output>", false, "… 3 passed"),
            ("<returncode>0</returncode>\n==== 1 passed ====", false, "1 passed"),
            ("The command <command>make</command> timed out.\nPlease try another.", true, "timed out."),
            ("def handle_error(x): pass\nraise ValueError('x')", false, "def handle_error(x): pass"),
            ("{\"error\": null, \"status\": \"sent\", \"items\": []}", false, "status: sent"),
            (r#"{"date": "2027-03-16", "trains": [{"id": 7}]}"#, false, "trains: 1 item, with id: 7"),
            ("[]", false, "no items"),
            ("[{\"id\": 7}, {\"id\": 8}]", false, "2 items, the first with id: 7"),
        ];
        for (result, failed, line) in cases {
            let outcome = Outcome::of(result, "search(date=2027-03-16)");
            assert_eq!((outcome.failed, &*outcome.line), (failed, line));
        }
    }
}
