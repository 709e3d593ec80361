//! Writes recalled messages as the lines of a note.
//!
//! A message is quoted whole if it can be. A long one is cut to the clauses that share the most with the query.

use rustc_hash::FxHashMap;

use super::intent::excerpt;
use crate::text::{Count, Cues, GAP, Passage, Word, is_line_break, is_question, open_line, quotable, terms, words};

/// No token is longer in practice, so text of more bytes a token is not worth counting.
const MOST_BYTES_A_TOKEN: usize = 12;
/// In bytes.
const SHORT_ANSWER: usize = 32;
/// After this many hits that do not fit, the note is full.
const MOST_MISSES: usize = 4;

/// The best of `hits` within `limit` tokens, in the order of the conversation, and the indexes of those quoted.
pub fn quote(query: &str, hits: &[Passage], limit: usize, count: Count) -> (String, Vec<usize>) {
    let (mut lines, mut left, mut misses) = (Vec::new(), limit, 0);
    for hit in hits {
        // One long message must not crowd out all the others.
        let room = if hits.len() > 1 { left.min(limit - limit / 3) } else { left };
        let measure = |text: &str| {
            let line = (text.len() / MOST_BYTES_A_TOKEN <= room).then(|| line(hit, text))?;
            let tokens = count(&line);
            (tokens <= room).then_some((line, tokens))
        };
        let cut = || {
            let sizes = [4, 2, 1].into_iter().filter(|_| room >= limit / 3);
            sizes
                .filter_map(|bytes| relevant_part(query, &hit.text, room.saturating_mul(bytes)))
                .find_map(|part| measure(&part))
        };
        if hit.text.trim().is_empty() || is_repeat(hit, &lines, hits) {
            continue;
        }
        if let Some((line, tokens)) = measure(hit.text.trim()).or_else(cut) {
            left -= tokens;
            lines.push((hit.index, line));
        } else {
            misses += 1;
            if misses == MOST_MISSES {
                break;
            }
        }
    }
    // Lines counted apart may come to more when joined.
    loop {
        let mut ordered: Vec<_> = lines.iter().collect();
        ordered.sort_unstable();
        let text = ordered.iter().map(|(_, line)| line.as_str()).collect::<Vec<_>>().join("\n");
        if lines.is_empty() || count(&text) <= limit {
            return (text, ordered.iter().map(|(index, _)| *index).collect());
        }
        lines.pop();
    }
}

/// Whether a line already has the same words. The same answer to another question is no repeat.
fn is_repeat(hit: &Passage, lines: &[(usize, String)], hits: &[Passage]) -> bool {
    let is_quoted = |other: &Passage| lines.iter().any(|(index, _)| *index == other.index);
    hits.iter().any(|other| other.text == hit.text && other.speaker == hit.speaker && is_quoted(other))
        && !hits.iter().any(|other| answers(hit, other))
}

/// Whether `reply` is a short answer to `question`, and so means nothing apart from it.
pub fn answers(reply: &Passage, question: &Passage) -> bool {
    reply.index == question.index + 1 && reply.text.len() <= SHORT_ANSWER && is_question(question.text.trim_end())
}

/// Whether `notes`, which quote `hit`, have the part of it that the query is about: the one with its rarest term.
pub fn is_covered(query: &str, hit: &Passage, notes: &[&str]) -> bool {
    if notes.iter().any(|note| note.contains(hit.text.trim())) {
        return true;
    }
    // For each term of the query: how often the hit has it, and whether the notes lack it.
    let mut found = FxHashMap::<u32, (usize, bool)>::default();
    terms(excerpt(query), |term| _ = found.insert(term.key, (0, true)));
    terms(&hit.text, |term| _ = found.entry(term.key).and_modify(|(times, _)| *times += 1));
    for note in notes {
        terms(note, |term| _ = found.entry(term.key).and_modify(|(_, is_lacking)| *is_lacking = false));
    }
    found.into_values().filter(|&(times, _)| times > 0).min().is_none_or(|(_, is_lacking)| !is_lacking)
}

/// A line of the text that looks like a label is indented, so that nobody can put words in another's mouth.
fn line(hit: &Passage, text: &str) -> String {
    let mut line = String::new();
    open_line(&mut line, hit.turn, hit.speaker, hit.name);
    for (at, part) in text.split_inclusive(is_line_break).enumerate() {
        if at > 0 && part.strip_prefix('#').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit())) {
            line.push_str("  ");
        }
        line.push_str(part);
    }
    line
}

/// The clauses that best match the query, and then those next to the best, within `bytes`.
fn relevant_part(query: &str, text: &str, bytes: usize) -> Option<String> {
    let spans = quotable(text);
    let mut holders = FxHashMap::<u32, (f32, Vec<usize>)>::default();
    terms(excerpt(query), |term| holders.entry(term.key).or_default().0 = term.weight);
    for (at, span) in spans.iter().enumerate() {
        terms(&text[span.clone()], |term| {
            if let Some((_, holders)) = holders.get_mut(&term.key).filter(|(_, holders)| holders.last() != Some(&at)) {
                holders.push(at);
            }
        });
    }
    let mut scores = vec![0.0; spans.len()];
    for (weight, holders) in holders.values() {
        holders.iter().for_each(|&at| scores[at] += weight / holders.len() as f32);
    }
    let best = (0..spans.len()).rev().max_by(|&a, &b| f32::total_cmp(&scores[a], &scores[b]))?;
    if spans[best].len() + GAP.len() > bytes {
        let weight = |key| holders.get(&key).map_or(0.0, |(weight, _)| *weight);
        return around_match(&text[spans[best].clone()], bytes, weight);
    }
    let worth = |at: usize| scores[at] + scores[best] / (2 + at.abs_diff(best)) as f32;
    let mut order: Vec<_> = (0..spans.len()).collect();
    order.sort_by(|&a, &b| worth(b).total_cmp(&worth(a)));
    let mut spent = 0;
    let fitting = order.iter().take_while(|&&at| {
        spent += spans[at].len() + GAP.len();
        spent <= bytes
    });
    let mut chosen: Vec<_> = fitting.copied().collect();
    chosen.sort_unstable();
    let runs = chosen.chunk_by(|a, b| a + 1 == *b).map(|run| &text[spans[run[0]].start..spans[run[run.len() - 1]].end]);
    (!chosen.is_empty()).then(|| runs.collect::<Vec<_>>().join(GAP))
}

/// The words of one long clause from a little before its best match, within `bytes`. A negation outside them is added.
fn around_match(clause: &str, bytes: usize, weight: impl Fn(u32) -> f32) -> Option<String> {
    let all: Vec<_> = words(clause).collect();
    let worth = |word: &Word| {
        let mut sum = 0.0;
        terms(word.text, |term| sum += weight(term.key));
        sum.to_bits()
    };
    let best = all.iter().rev().max_by_key(|word| worth(word))?;
    let first = all.partition_point(|word| word.start + bytes / 3 < best.start);
    let end = all.partition_point(|word| word.end() <= all[first].start + bytes);
    let negation = all.iter().position(|word| word.cues.has(Cues::NEGATION)).filter(|at| !(first..end).contains(at));
    let mut parts: Vec<_> =
        negation.map(|at| at..(at + 3).min(if at < first { first } else { all.len() })).into_iter().collect();
    parts.push((first < end).then_some(first..end)?);
    parts.sort_by_key(|part| part.start);
    let (opens, closes) = (parts[0].start == 0, parts[parts.len() - 1].end == all.len());
    let start = |at: usize| if at == 0 { 0 } else { all[at].start };
    let texts = parts.iter().map(|part| &clause[start(part.start)..all[part.end - 1].end()]);
    let marked: Vec<_> = (!opens).then_some("").into_iter().chain(texts).chain((!closes).then_some("")).collect();
    Some(marked.join(GAP).trim().to_owned())
}
