//! Reads a reply that points at what was said before: "yes", "不用了", "the second one", "那个".
//!
//! A "no" rejects a value only if the question was about that value alone. "Anything else?" is about none.

use super::Stance::{Chosen, Rejected, Unsure};
use super::fold::Folded;
use super::lists;
use super::mentions::{Finder, Mention};
use super::stance::{self, Precedence, Reading};
use crate::text::Sense::{self, *};
use crate::text::{Segment, Verdict, units, verdict};

/// The stance that the opening of `reply` takes on the values in `asked`.
pub(super) fn read(finder: &Finder, reply: &Folded, own: &[Mention], asked: &str) -> Vec<(Mention, Reading)> {
    let asked = Folded::new(asked);
    let offered = finder.find(&asked, None);
    if offered.is_empty() {
        return Vec::new();
    }
    let (opening, _) = lists::opening(&reply.lower, own);
    let mut said: Vec<Sense> = Vec::new();
    for segment in opening.iter().take(3) {
        if stance::asks(segment) || segment.senses.iter().any(|s| matches!(s, Value(_) | Other | If)) {
            said.extend(segment.senses.first().filter(|first| said.is_empty() && matches!(first, Yes | Nope)));
            break;
        }
        // "Okay, I don't need it" is a no, and so is "No, that's fine".
        if answer(&said) == Some(false) && !segment.senses.contains(&Want) {
            continue;
        }
        if answer(&segment.senses).is_some()
            || segment.senses.iter().any(|s| matches!(s, First | Second | Last | Hedge))
        {
            said.clone_from(&segment.senses);
        }
    }
    // "I work mornings, so the latter" gives its reason first, and its answer outweighs the values in that.
    let points = |segment: &&Segment| {
        let senses = &segment.senses;
        senses.iter().any(|s| matches!(s, First | Second | Last))
            && senses.iter().all(|s| matches!(s, First | Second | Last | I | Aux | Want | Prefer | It | Done))
    };
    let conclusion = opening.last().filter(|last| said.is_empty() && !last.queried).filter(points);
    said.extend(conclusion.iter().flat_map(|segment| &segment.senses));
    let precedence = if conclusion.is_some() { Precedence::Wanted } else { Precedence::Received };
    if said.is_empty() {
        return Vec::new();
    }

    let segments = lists::split(&asked.lower, &offered);
    let readings = stance::read(&segments, &offered, true);
    let (about, pure) = question(&segments, said.contains(&It) && said.contains(&Not));
    let about: Vec<usize> = about
        .into_iter()
        .filter(|&value| !offered[value].slots.iter().all(|s| s.1.is_empty()) || answer(&said) == Some(false))
        .collect();
    let reading = |value: usize, stance| (offered[value].clone(), Reading { precedence, ..Reading::plain(stance) });
    // In "Friday morning or afternoon?" the options start at "morning".
    let options = about.windows(2).position(|pair| offered[pair[0]].rivals(&offered[pair[1]]));
    let options = &about[options.unwrap_or(0)..];
    let picked = said.iter().find_map(|sense| match sense {
        First => options.first(),
        Second => options.get(1),
        Last => options.last(),
        _ => None,
    });
    if let (Some(&value), [first, second, ..]) = (picked, options) {
        let stance = if said.contains(&Hedge) {
            Unsure
        } else if said.contains(&Not) {
            Rejected
        } else {
            Chosen
        };
        return offered[*first].rivals(&offered[*second]).then(|| reading(value, stance)).into_iter().collect();
    }
    let qualities: Vec<usize> =
        about.iter().copied().filter(|&value| !offered[value].identifier || pure && about.len() == 1).collect();
    match (answer(&said), &qualities[..]) {
        (_, &[value]) if said.contains(&Hedge) => vec![reading(value, Unsure)],
        _ if said.contains(&Hedge) => Vec::new(),
        (Some(true), _) => {
            let settled = about.iter().filter(|&&value| readings[value].stance != Unsure);
            let wants = said.contains(&Want);
            let agreed = |&value: &usize| {
                let (mention, agreed) = reading(value, if wants { Chosen } else { readings[value].stance });
                (mention, Reading { is_replaceable: readings[value].is_replaceable, ..agreed })
            };
            settled.map(agreed).collect()
        }
        (Some(false), &[value]) if readings[value].stance == Chosen && !readings[value].is_replaceable => {
            vec![reading(value, Rejected)]
        }
        // "Neither", to "black or red?"
        (Some(false), _) if said.contains(&All) || said == [Not] && reply.lower.starts_with("neither") => {
            qualities.iter().map(|&value| reading(value, Rejected)).collect()
        }
        _ => Vec::new(),
    }
}

fn answer(senses: &[Sense]) -> Option<bool> {
    match verdict(senses) {
        _ if matches!(senses, [Be] | [I, Aux]) => Some(true),
        Some(Verdict::Approved) => Some(true),
        Some(Verdict::Unavailable | Verdict::Replaced) | None => None,
        Some(_) => Some(false),
    }
}

/// The values that the last question is about, and whether it asks nothing but which one is meant.
fn question(segments: &[Segment], pointed: bool) -> (Vec<usize>, bool) {
    let sentences: Vec<&[Segment]> = segments.split_inclusive(|segment| segment.ends_sentence).collect();
    let values = |segments: &[Segment]| -> Vec<usize> {
        let senses = segments.iter().flat_map(|segment| &segment.senses);
        senses.filter_map(|sense| if let Value(value) = sense { Some(*value) } else { None }).collect()
    };
    let is_question = |segment: &Segment| segment.queried || segment.senses.last() == Some(&Ask);
    let Some(at) = sentences.iter().rposition(|sentence| sentence.last().is_some_and(is_question)) else {
        // "I don't need it" can also answer a statement.
        return (if pointed { values(segments) } else { Vec::new() }, false);
    };
    let sentence = sentences[at];
    let last = &sentence[sentence.len() - 1..];
    let has = |test: fn(&Sense) -> bool| last.iter().flat_map(|segment| &segment.senses).any(test);
    // "Has the refund arrived?" asks what happened, and "do you mind" turns the answer round.
    if has(|sense| matches!(sense, Event | Got | Dislike)) {
        return (Vec::new(), false);
    }
    let pure = !has(|sense| matches!(sense, Other | Want | Cancel | Change | Become));
    // "Is that all right?" is about what came before it.
    let confirms = !has(|sense| matches!(sense, Other | All | Also | Have));
    let about = match (values(last), values(sentence)) {
        (own, all) if !own.is_empty() => {
            if confirms {
                all
            } else {
                own
            }
        }
        (_, all) if confirms && !all.is_empty() => all,
        _ if confirms => at.checked_sub(1).map(|before| values(sentences[before])).unwrap_or_default(),
        _ => Vec::new(),
    };
    (about, pure)
}

/// Whether the text points at a thing without naming it.
pub fn refers_back(text: &str) -> bool {
    const COUNTERS: &str = "个件款单双台条张本部笔份家只套";
    let mut pointers = text.match_indices(['那', '这']).map(|(at, pointer)| &text[at + pointer.len()..]);
    let chinese = pointers.any(|rest| {
        let rest = rest.strip_prefix('一').unwrap_or(rest);
        let noun = rest.strip_prefix(|c| COUNTERS.contains(c));
        noun.is_some_and(|noun| !["月", "星期", "礼拜", "周", "时候", "是不"].iter().any(|time| noun.starts_with(time)))
    });
    let mut previous = "";
    chinese
        || ["刚才说的", "之前说的", "前面说的", "上次说的"].iter().any(|phrase| text.contains(phrase))
        || units(text).any(|(_, word)| {
            let is = |word: &str, any: &[&str]| any.iter().any(|one| word.eq_ignore_ascii_case(one));
            let pointer = std::mem::replace(&mut previous, word);
            is(word, &["one", "ones", "item", "order", "thing", "product", "booking"])
                && is(pointer, &["that", "this", "those", "same", "previous", "earlier"])
                || is(pointer, &["one"]) && is(word, &["i", "we", "from"])
        })
}
