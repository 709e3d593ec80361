//! Tells a harness's output from a person's words, when both come as user messages.
//!
//! Taking a person for a machine would lose what they said, so the reply before must have asked for something to be
//! run, and the message must look like output. When in doubt, it is the person.

use crate::text::{Cues, Word, words};

/// The words of which a harness makes its label or tag, as in `Observation:`, `<returncode>` and `EXECUTION RESULT`.
const LABELS: [&str; 15] = [
    "observation",
    "output",
    "result",
    "return",
    "exit",
    "tool",
    "stdout",
    "stderr",
    "error",
    "execution",
    "response",
    "function",
    "command",
    "terminal",
    "warning",
];
/// The words with which programs say how they ended. The list is model-written.
const STATUSES: [&str; 24] = [
    "aborted",
    "built",
    "complete",
    "completed",
    "created",
    "deleted",
    "denied",
    "done",
    "exited",
    "failed",
    "finished",
    "found",
    "installed",
    "killed",
    "passed",
    "refused",
    "removed",
    "saved",
    "started",
    "succeeded",
    "successful",
    "successfully",
    "terminated",
    "updated",
];
/// A person who interrupts a working agent seldom writes more lines than this.
const LONGEST_REMARK: usize = 8;
const LONGEST_LABEL: usize = 48;
/// Only this many bytes are looked at to tell prose from output.
const SAMPLE: usize = 400;

/// Whether a user message with this `text` is the result of what the assistant's `reply` before it asked for.
/// `last` is the message before that reply, if it was a result too.
pub fn is_observation(text: &str, reply: &str, last: Option<&str>) -> bool {
    let (text, reply) = (text.trim(), reply.trim_end());
    let label = label(text);
    if label.as_deref().is_some_and(|label| ["observation", "tool_response", "tool_result"].contains(&label)) {
        return true;
    }
    // Most turns of a chat end here: all that follows needs an action, or a harness that has answered before.
    let may_act = || reply.ends_with(['>', '}']) || reply.contains('`') || reply.contains("Action");
    if text.ends_with(['?', '？']) || last.is_none() && !may_act() {
        return false;
    }
    // A program reports an error under its own name, as in "grep: src: No such file or directory".
    let ran =
        |name: &str| action(reply).is_some_and(|(command, _)| command.split_whitespace().any(|word| word == name));
    if text
        .split_once(": ")
        .is_some_and(|(name, _)| ["bash", "sh", "/bin/sh"].contains(&name) && action(reply).is_some() || ran(name))
    {
        return true;
    }
    if label.is_some_and(|label| is_harness_label(&label)) {
        return action(reply).is_some();
    }
    if last.is_some() && is_complaint(text) {
        return true;
    }
    let ends_in_call = reply.ends_with("```") || reply.ends_with('>') && tagged(reply).is_some() || is_json(reply);
    // Once a harness has shown that it labels nothing, output that happens to be prose is likelier than a person.
    let is_bare_loop = || last.is_some_and(|last| !self::label(last.trim()).is_some_and(|own| is_harness_label(&own)));
    let is_report = || is_verdict(text.lines().last().unwrap_or_default()) || text.lines().count() > LONGEST_REMARK;
    ends_in_call && (text.is_empty() || !is_prose(text) || is_bare_loop() && is_report() && !ends_are_personal(text))
        || declared(reply).is_some() && !text.is_empty()
}

/// Whether a text is a harness's own request to write the command otherwise, which then did not run to its end.
pub fn is_complaint(text: &str) -> bool {
    let head = &text[..text.floor_char_boundary(SAMPLE)];
    let closes_label =
        |rest: &str| rest.split_once('>').is_some_and(|(tag, _)| !tag.contains(' ') && is_harness_label(tag));
    head.starts_with(|c: char| c.is_ascii_uppercase())
        && head.lines().next().is_some_and(|line| {
            (line.contains(" action") || line.contains(" command")) && !cues(line).has(Cues::SPEAKER | Cues::MINE)
        })
        && text.contains("Please ")
        && text.split("</").skip(1).any(closes_label)
}

fn is_harness_label(label: &str) -> bool {
    LABELS.iter().any(|word| label.contains(word))
}

fn cues(line: &str) -> Cues {
    words(&line[..line.floor_char_boundary(SAMPLE)]).fold(Cues::NONE, |cues, word| cues | word.cues)
}

/// Whether a line has a word with which people speak of themselves, ask for something or lay down a rule.
fn is_personal(line: &str) -> bool {
    let asking = Cues::REQUEST | Cues::QUESTION | Cues::RULE | Cues::CHANGE | Cues::RETRACTION | Cues::CONTRAST;
    let lower = line.to_lowercase();
    cues(line).has(Cues::SPEAKER | Cues::MINE | asking) || ["don't", "do not"].iter().any(|ban| lower.contains(ban))
}

/// A person who pastes output has their own words before it or after it.
fn ends_are_personal(text: &str) -> bool {
    text.lines().take(1).chain(text.lines().last()).any(is_personal)
}

/// Whether a line is a program's report of how it ended, as in "All checks passed!" and "Successfully built the image."
fn is_verdict(line: &str) -> bool {
    let is_status = |word: &Word| STATUSES.iter().any(|status| word.text.eq_ignore_ascii_case(status));
    let (line, mut is_described) = (&line[..line.floor_char_boundary(SAMPLE)], false);
    // In "Keep the deleted rows" the word only describes something.
    let reports = words(line).any(|word| {
        let is_article = ["the", "a", "an"].iter().any(|article| word.text.eq_ignore_ascii_case(article));
        !std::mem::replace(&mut is_described, is_article) && is_status(&word)
    });
    reports && !is_personal(line)
}

/// The part of a reply that asks for something to be run, and the text before it.
pub fn action(reply: &str) -> Option<(&str, &str)> {
    let fenced = || {
        let opening = reply[..reply.rfind("```")?].rfind("```")?;
        let body = reply[opening + 3..].rsplit_once("```")?.0;
        // The first line of a block names its language.
        Some((opening, body.split_once('\n').map_or(body, |(_, code)| code)))
    };
    let from = |start: usize| (start, &reply[start..]);
    let whole = is_json(reply).then(|| from(0));
    let (start, action) =
        whole.or_else(|| tagged(reply).map(from)).or_else(fenced).or_else(|| declared(reply).map(from))?;
    Some((action.trim(), &reply[..start]))
}

fn is_json(reply: &str) -> bool {
    reply.trim_start().starts_with('{') && reply.trim_end().ends_with('}')
}

/// Where the element begins that a reply ends with, such as `<execute>…</execute>`.
fn tagged(reply: &str) -> Option<usize> {
    let (before, name) = reply.trim_end().strip_suffix('>')?.rsplit_once("</")?;
    before.rfind(&format!("<{name}")).filter(|_| (1..LONGEST_LABEL).contains(&name.len()))
}

/// Where the `Action:` line of a reply in the ReAct style begins, if that and its input are the reply's last lines.
fn declared(reply: &str) -> Option<usize> {
    let is_action = |line: &&str| {
        line.strip_prefix("Action").is_some_and(|rest| {
            rest.trim_start_matches([' ', '0', '1', '2', '3', '4', '5', '6', '7', '8', '9']).starts_with(':')
        })
    };
    let line = reply.lines().rev().take(2).find(is_action)?;
    reply.rfind(line).filter(|&start| reply[..start].contains("Thought") || reply[start..].contains(['[', '(', '\n']))
}

/// The label or the tag that a text opens with, in lower case and without its number.
fn label(text: &str) -> Option<String> {
    let head = &text[..text.floor_char_boundary(LONGEST_LABEL)];
    let label = match head.strip_prefix(['<', '[']) {
        Some(tag) => tag.split(['>', ']', ' ', ':']).next()?,
        None => head.split_once([':', '['])?.0,
    };
    let is_short = label.split_whitespace().count() <= 4;
    is_short.then(|| label.trim_end_matches(|c: char| c == ' ' || c.is_ascii_digit()).to_lowercase())
}

/// Whether most of a text's beginning, or all of its last line, is ordinary words.
fn is_prose(text: &str) -> bool {
    let is_word = |word: &&str| {
        let bare = word.trim_matches(|c: char| !c.is_alphanumeric() && !"/_=<>{}[]$#".contains(c));
        !bare.is_ascii() || bare.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'\'')
    };
    let share = |text: &str| {
        let words: Vec<_> = text.split_whitespace().collect();
        (words.iter().copied().filter(is_word).count(), words.len())
    };
    let (sample, last) = (&text[..text.floor_char_boundary(SAMPLE)], text.lines().last().unwrap_or_default());
    let ((words, all), (last_words, last_all)) = (share(sample), share(last));
    // A person who pastes output mostly adds a sentence of their own after it.
    let adds_sentence =
        last_all >= 3 && last_words == last_all && last.ends_with(['.', '!', '。']) && !is_verdict(last);
    let lines = sample.lines().count();
    adds_sentence || words * 2 >= all && (lines <= 2 || all >= 6 * lines && words * 4 >= all * 3)
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUNS: &str = "THOUGHT: I will look.\n\n```bash\nls src\n```";

    #[test]
    fn the_output_of_common_harnesses_is_an_observation() {
        let cases = [
            ("<returncode>0</returncode>\n<output>\n</output>", RUNS),
            ("Observation 2: The tower was built in 1889.", "I should look that up."),
            ("The tower was built in 1889.", "Thought: I need the year.\nAction: Search[Eiffel Tower]"),
            ("exitcode: 0 (execution succeeded)\nCode output: 4", "```python\nprint(2 + 2)\n```\nRun this."),
            (
                "EXECUTION RESULT of [execute_bash]:\nok",
                "<function=execute_bash>\n<parameter=command>ls</parameter>\n</function>",
            ),
            ("main.py\nutil.py\nREADME.md\n(Current directory: /repo)\nbash-$", RUNS),
            ("{\"temperature\": 21}", "{\"tool\": \"weather\", \"city\": \"Oslo\"}"),
            ("", RUNS),
            ("Collecting six==1.16\n  six-1.16.0.whl (11 kB)\nSuccessfully installed the package.", RUNS),
        ];
        assert_eq!(cases.iter().find(|(text, reply)| !is_observation(text, reply, None)), None);
    }

    #[test]
    fn a_person_is_no_observation_whatever_the_reply_was() {
        let cases = [
            ("continue", RUNS),
            ("Don't touch the migrations, and use utils.py instead.", RUNS),
            ("不要改数据库", RUNS),
            ("a.py:1 x=1\nb.py:2 y=2\nc.py:3 z=3\nKeep the deleted rows.", RUNS),
            ("The build failed, so use the old compiler instead.", RUNS),
            ("Please stop, my command gave\n<output>42</output>", RUNS),
            ("Error: no such file. What did I do wrong?", RUNS),
            (
                "Traceback (most recent call last):\n  File \"a.py\", line 1\nKeyError: 'x'\nI never want that key used.",
                RUNS,
            ),
            ("Result: I take the red one", "Which colour would you like?"),
            ("A123", "What is your order number?"),
            ("Sounds good", "Here is the plan.\nAction: call the bank"),
        ];
        for last in [None, Some("main.py\nutil.py"), Some("Observation: ok")] {
            assert_eq!(cases.iter().find(|(text, reply)| is_observation(text, reply, last)), None);
        }
    }

    #[test]
    fn prose_is_output_once_the_harness_has_shown_that_it_labels_nothing() {
        let manual = "The cart keeps its items in the order of their arrival.\n".repeat(12);
        for text in ["All checks passed!", "The service was started successfully.", &manual] {
            let verdicts =
                [None, Some("Observation: ok"), Some("main.py")].map(|last| is_observation(text, RUNS, last));
            assert_eq!(verdicts, [false, false, true], "{text}");
        }
    }

    #[test]
    fn a_harness_may_complain_in_sentences() {
        let text = "The command was stopped after 60 s.\n<output>\n...\n</output>\nPlease try a quicker one.";
        assert!(is_observation(text, RUNS, Some("<returncode>0</returncode>")));
    }
}
