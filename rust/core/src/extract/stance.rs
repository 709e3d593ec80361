//! Decides the stance on each value from the words around it, the mood of its segment, and the segment after.
//!
//! Where the words can be read both ways the stance is unsure, which disturbs nothing that is settled.

use super::Stance::{self, Chosen, Rejected, Unsure};
use super::lists::{self, Group};
use super::mentions::Mention;
use super::passing::Bound;
use crate::text::Sense::{self, *};
use crate::text::{FAR, Scope, Segment, Verdict, verdict};

/// Which of two values for one slot is meant: "I ordered black and got red" asks for black.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Precedence {
    Received,
    /// A remark with a verb of its own ("the red one looks like plastic"), or somebody else's wish.
    Aside,
    Remark,
    Earlier,
    Plain,
    Wanted,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    pub stance: Stance,
    pub precedence: Precedence,
    /// It is rejected if the message chooses another value for its slot.
    pub is_replaceable: bool,
}

impl Reading {
    pub fn plain(stance: Stance) -> Self {
        Self { stance, precedence: Precedence::Plain, is_replaceable: false }
    }
}

#[derive(Clone, Copy, Default)]
struct Mood {
    question: bool,
    hedged: bool,
    conditional: bool,
}

/// One reading for each mention. `as_statement` reads a question as what a "yes" to it would say.
pub(super) fn read(segments: &[Segment], mentions: &[Mention], as_statement: bool) -> Vec<Reading> {
    let mut readings = vec![Reading::plain(Unsure); mentions.len()];
    let mut carried = Mood::default();
    // The values that a segment without any would be about, and whether the user has signalled a change of mind since.
    let (mut subject, mut rethought): (Vec<usize>, bool) = (Vec::new(), false);
    // A subject that was only remarked on stays the topic of its sentence, and a refusal there is of it.
    let (mut topic, mut refused): (Option<usize>, bool) = (None, false);
    for segment in segments {
        let has = |sense| segment.senses.contains(&sense);
        let groups = lists::groups(&segment.senses, mentions);
        carried.conditional |= has(If);
        rethought |= has(Rethink) || has(Nope);
        refused |= has(Nope);
        if groups.is_empty() {
            let plain = !has(Other) && !has(Hedge) && !carried.conditional && !asks(segment) && !as_statement;
            if let Some(value) = topic.take_if(|_| plain && verdict(&segment.senses) == Some(Verdict::Refused)) {
                readings[value].stance = Rejected;
            }
            if has(Other) || carried.conditional {
                subject.clear();
            }
            if !as_statement {
                subject.iter().for_each(|&value| comment(segment, rethought, &mentions[value], &mut readings[value]));
            }
            // A verdict is passed once, which also keeps the time linear.
            if !segment.senses.iter().all(|sense| matches!(sense, Rethink | Nope)) || subject.len() > 8 {
                subject.clear();
            }
            carried.hedged = has(Hedge) && !has(Other);
        } else {
            let mood = Mood { question: !as_statement && asks(segment) && !proposes(segment, refused), ..carried };
            read_groups(segment, &groups, mood, mentions, &mut readings);
            for &value in groups.iter().flat_map(|group| &group.values).filter(|_| rethought) {
                if matches!(readings[value].precedence, Precedence::Aside | Precedence::Remark) {
                    readings[value].precedence = Precedence::Plain;
                }
            }
            subject = groups.into_iter().next_back().map(|group| group.values).unwrap_or_default();
            (rethought, carried.hedged) = (false, false);
            refused |= subject.iter().any(|&value| readings[value].stance == Rejected);
            let remarked =
                |&value: &usize| readings[value].precedence < Precedence::Plain && !mentions[value].identifier;
            topic = subject.last().copied().filter(remarked);
        }
        if segment.ends_sentence {
            (carried, topic) = (Mood::default(), None);
        }
    }
    readings
}

/// Whether the segment asks for information. "Could you make it red?" and "不是说了要红色吗" do not.
pub(super) fn asks(segment: &Segment) -> bool {
    let senses = segment.senses.as_slice();
    let has = |sense| senses.contains(&sense);
    let inverted = matches!(
        senses,
        [Aux | Be, I | You | It, ..] | [Aux | Be, Not, You, ..] | [Aux | Be, Value(_), Good | Have | Event, ..]
    ) && !matches!(senses, [Be, I, Want, ..]);
    let stated = matches!(senses, [I, Want | Prefer, ..] | [I, Aux, Want | Not, ..]) && !has(Ask);
    let request = has(Request) && !has(Say) && !matches!(senses, [.., Value(_), Request] if senses.len() == 2);
    !request && !reminds(segment) && (has(Ask) || inverted || has(Request) || segment.queried && !stated)
}

/// Whether a question puts a value in the place of one that was turned down: "Not Monday. How about Friday?"
fn proposes(segment: &Segment, refused: bool) -> bool {
    let (senses, has) = (&segment.senses, |sense| segment.senses.contains(&sense));
    let bare =
        senses.iter().all(|s| matches!(s, Value(_) | Request | Rethink) || *s == Ask && has(Suggest) || *s == Suggest);
    refused && bare || has(Instead) && has(Good) && !has(Other) && !has(Ask)
}

/// Whether the segment is a rhetorical "didn't I say".
fn reminds(segment: &Segment) -> bool {
    let senses = segment.senses.strip_prefix(&[I]).unwrap_or(&segment.senses);
    (segment.queried || senses.last() == Some(&Ask))
        && matches!(senses, [Not, Be, Say | Want, ..] | [Aux, Not, I, Say, ..])
}

fn read_groups(segment: &Segment, groups: &[Group], mood: Mood, mentions: &[Mention], readings: &mut [Reading]) {
    let pure = !segment.senses.contains(&Other);
    let prefers = segment.senses.iter().any(|sense| matches!(sense, Prefer | Want | Good))
        || matches!(segment.senses[..], [Value(_), Than, Value(_)]);
    let compares = segment.senses.contains(&Than);
    let mut previous: Option<(&Group, Scope)> = None;
    let mut hedged = mood.hedged;
    for group in groups {
        let mut before = group.before;
        if previous.is_none() && reminds(segment) {
            before = before.iter().position(|&sense| sense == Not).map_or(before, |at| &before[at + 1..]);
        }
        let last = previous.and_then(|(group, _)| group.values.last().copied());
        let rivals = last.is_some_and(|last| mentions[last].rivals(&mentions[group.values[0]]));
        let governed = before.iter().any(|s| matches!(s, Want | Prefer | Be | Not | I | Change | Past | Got | Instead));
        let inherited = previous.filter(|(earlier, scope)| {
            // "not 42 43" contrasts, and "不要黑色红色" lists.
            let contrast = rivals
                && !before.contains(&To)
                && !before.contains(&Become)
                && (scope.verb != Some(Want) || !group.after.is_empty());
            let replaces = before.contains(&Become) && scope.verb != Some(Change);
            !governed && !contrast && !replaces && earlier.after.is_empty()
        });
        let scope = inherited.map_or_else(Scope::default, |(_, scope)| scope).read(before);
        // "don't care about the price just give me black" hedges the price.
        let after_hedge = before.iter().rposition(|&sense| sense == Hedge).map(|at| &before[at..]);
        let moves_on = |words: &[Sense]| words.iter().skip_while(|&&sense| sense != Other).any(|&sense| sense == Want);
        hedged = after_hedge.map_or(hedged && !before.contains(&I), |words| !moves_on(words));
        let mood = Mood { hedged: hedged || group.after.contains(&Hedge), ..mood };
        let outdone = before.contains(&Than)
            || rivals && before == [To] && previous.is_some_and(|(g, _)| g.before.contains(&Prefer));
        let several = group.values.windows(2).any(|pair| mentions[pair[0]].rivals(&mentions[pair[1]]));

        for &value in &group.values {
            let mention = &mentions[value];
            let is_thing = mention.identifier && !(mention.address && scope.negated() && scope.negator != Some(Cancel));
            let mut reading = if is_thing {
                of_thing(group, scope, mood, pure, mention.returned)
            } else {
                of_quality(group, scope, mood)
            };
            let side_issue =
                inherited.is_some() && !rivals && scope.negated() && !before.contains(&To) && !before.contains(&Become);
            let undecided = several && (group.alternatives || !mention.identifier);
            match reading.stance {
                // "the black 42 is too small" finds fault with one of the two.
                Rejected
                    if !several
                        && group.values.last() != Some(&value)
                        && verdict(group.after) == Some(Verdict::Faulted) =>
                {
                    reading.stance = Unsure
                }
                Rejected if side_issue => reading.stance = if mention.identifier { Chosen } else { Unsure },
                // "I got black instead of red" asks for red.
                Rejected
                    if rivals
                        && before == [Instead]
                        && previous.is_some_and(|(_, scope)| matches!(scope.told, Some(Got | Sent))) =>
                {
                    reading.stance = Chosen
                }
                // "I'd sooner walk than take the bus"
                Chosen if outdone && previous.is_none() && before.contains(&Prefer) => reading.stance = Rejected,
                Chosen if outdone || mention.past || undecided || compares && !prefers => reading.stance = Unsure,
                _ => {}
            }
            reading.is_replaceable |= outdone;
            // What is refused is whatever lies beyond a limit, and the limit itself stands.
            let refused = reading.stance == Rejected || before.contains(&Not);
            if mention.bound.is_some_and(|bound| !rivals && (refused || bound == Bound::Money)) {
                let open = mood.hedged || mood.question || mood.conditional && !refused;
                reading = Reading::plain(if open { Unsure } else { Chosen });
            }
            readings[value] = reading;
        }
        // "黑色换成红色" replaces black, and "别把黑色换成红色" keeps it.
        if let Some(last) = last.filter(|_| rivals && !outdone && !scope.negated()) {
            readings[last].is_replaceable |= before.contains(&Become) || before == [To];
        }
        // "黑色没有红色好看"
        if let (Some(last), [Not, Have], [Good, ..], true) = (last, before, group.after, rivals) {
            readings[last].is_replaceable = true;
            readings[group.values[0]].stance = if mood.question { Unsure } else { Chosen };
        }
        previous = Some((group, scope));
    }
}

fn precedence(scope: Scope, after: &[Sense]) -> Precedence {
    match scope.told {
        Some(Past) => Precedence::Earlier,
        Some(They) => Precedence::Aside,
        Some(_) => Precedence::Received,
        None if scope.source || after.contains(&Past) => Precedence::Earlier,
        // "black gets dirty" is a remark about black.
        None if !scope.wanted
            && after.iter().any(|sense| matches!(sense, Other | Have))
            && verdict(after).is_none() =>
        {
            if after.contains(&Be) && !after.contains(&Want) {
                Precedence::Aside
            } else {
                Precedence::Remark
            }
        }
        None => Precedence::Plain,
    }
}

/// The stance on a colour, a size, a day, a service.
fn of_quality(group: &Group, scope: Scope, mood: Mood) -> Reading {
    use Verdict::*;
    let said = verdict(group.after);
    let excepted = scope.negator == Some(Except) || group.after.first() == Some(&Except);
    let negated = scope.negated() || excepted && scope.negations == 0;
    let against = matches!(said, Some(Faulted | Refused));
    let mut is_replaceable = scope.source || matches!(said, Some(Replaced | Unavailable));
    let stance = match (negated, scope.verb) {
        // What somebody else wants may fill an empty slot, and nothing that they think overturns the user's choice.
        _ if scope.told == Some(They) => {
            if scope.wanted && !negated && !against {
                Chosen
            } else {
                Unsure
            }
        }
        // "除了黑色还要红色" adds to black.
        (true, _) if excepted && group.after.contains(&Also) => Unsure,
        // "除了黑色都不要", "非黑色不可", "没有发票不行"
        (true, None | Some(Be | Have))
            if against && (excepted || scope.negator == Some(Not)) && !group.after.contains(&It) =>
        {
            Chosen
        }
        // "没有发票报不了销"
        (true, None | Some(Have))
            if scope.negator == Some(Not) && scope.distance == 0 && fails(group.after) && !group.after.contains(&I) =>
        {
            Chosen
        }
        (true, Some(Think | Say)) if against || said == Some(Denied) => Unsure,
        (true, Some(Change)) if scope.source => {
            is_replaceable = false;
            Chosen
        }
        (true, Some(Have)) => {
            is_replaceable = true;
            Unsure
        }
        (true, None) if scope.distance > 0 && scope.negator == Some(Not) && !group.before.contains(&Aux) => Unsure,
        (true, _) if scope.distance > FAR => Unsure,
        (true, _) => Rejected,
        _ if scope.is_noncommittal => Unsure,
        _ if scope.mistaken => Rejected,
        _ => match said {
            Some(Cancelled | Denied) => Rejected,
            Some(Faulted | Refused | GivenUp) if !scope.wanted => Rejected,
            Some(Refused) if group.after.contains(&Done) => Rejected,
            Some(Unavailable) => Unsure,
            // "黑色不显瘦": something unknown is denied of it, which is no way to choose it.
            None if !scope.wanted && group.after.windows(2).any(|pair| pair == [Not, Other]) => Unsure,
            _ if scope.told == Some(Sent) => Unsure,
            _ => Chosen,
        },
    };
    // A question does not undo a plain refusal beside it: "我不要黑色还有什么颜色".
    let refuses = stance == Rejected && (scope.verb == Some(Want) && group.before.first() == Some(&I) || excepted);
    let open = mood.hedged || mood.conditional || mood.question && !refuses;
    let precedence = match precedence(scope, group.after) {
        Precedence::Plain if scope.wanted && !negated => Precedence::Wanted,
        precedence => precedence,
    };
    Reading { stance: if open { Unsure } else { stance }, precedence, is_replaceable }
}

/// Whether the words say that something cannot be done.
fn fails(after: &[Sense]) -> bool {
    after.contains(&Not) && after.iter().any(|sense| matches!(sense, Other | Event)) && !after.contains(&It)
}

/// The stance on an order or an account. To ask about it, complain of it or cancel it is to talk about it.
fn of_thing(group: &Group, scope: Scope, mood: Mood, pure: bool, returned: bool) -> Reading {
    let said = verdict(group.after);
    let direct =
        scope.distance == 0 && !scope.source && scope.negator != Some(Cancel) && !group.before.ends_with(&[To]);
    // In "why hasn't A123 arrived" the negator belongs to the verb after the value.
    let inverted = group.before.ends_with(&[Aux, Not]) || group.after.contains(&Event);
    let denied = scope.negated()
        && (direct && !inverted && !matches!(scope.verb, Some(Have | Good)) || scope.negator == Some(Instead));
    let bare = pure
        && group.after.iter().all(|s| matches!(s, Ask | Done))
        && matches!(group.before, [Be, It] | [Be] | [Be, Ask] | [It, Be]);
    // After another value, "应该是" corrects.
    let guessed =
        ends_in(group.before, Hedge) || group.values == [0] && ends_in(group.before, Think) || group.after == [Hedge];
    let stance = match said {
        _ if guessed || mood.question && bare => Unsure,
        _ if denied && returned && scope.verb == Some(Want) && scope.negator == Some(Not) => Chosen,
        _ if denied
            && (mood.question || mood.conditional || scope.verb == Some(Want) && group.after.contains(&Done)) =>
        {
            Unsure
        }
        _ if denied || scope.mistaken && pure && !matches!(scope.told, Some(Got | Sent)) => Rejected,
        Some(Verdict::Denied) if !mood.question && group.after.iter().all(|&sense| sense != Other) => Rejected,
        // "A123不用管" sets it aside.
        Some(Verdict::Cancelled) if group.after.contains(&Drop) => Unsure,
        _ => Chosen,
    };
    let spurned = matches!(said, Some(Verdict::Refused | Verdict::GivenUp));
    let is_replaceable = scope.negated() && scope.negator != Some(Cancel) || spurned;
    Reading { stance, precedence: Precedence::Plain, is_replaceable }
}

/// Whether the words end in something like "maybe it is".
fn ends_in(before: &[Sense], sense: Sense) -> bool {
    before.iter().rev().find(|s| !matches!(s, Be | It | Aux)) == Some(&sense)
}

/// Applies a segment that has no value to one in the segment before: "Black? No thanks.", "发票，不用了".
fn comment(segment: &Segment, rethought: bool, mention: &Mention, reading: &mut Reading) {
    use Verdict::*;
    let has = |sense| segment.senses.contains(&sense);
    // After "I want red", "it is too small" is about what the user has now.
    let wanted = reading.precedence == Precedence::Wanted && reading.stance == Chosen;
    if reading.stance == Rejected {
        return;
    }
    if has(Hedge) || asks(segment) {
        if has(Hedge) && segment.senses.len() <= 4 || !wanted && !mention.identifier && has(Have) {
            reading.stance = Unsure;
        }
        return;
    }
    match verdict(&segment.senses) {
        Some(Approved)
            if reading.stance == Unsure && reading.precedence >= Precedence::Plain && (has(Want) || has(Yes)) =>
        {
            reading.stance = Chosen
        }
        Some(Denied)
            if reading.stance == Unsure
                || reading.precedence == Precedence::Earlier && has(Nope) && !mention.identifier
                || has(Wrong) && !wanted && !mention.identifier =>
        {
            reading.stance = Rejected
        }
        Some(Denied | Replaced | Unavailable) if !wanted || has(Nope) || has(Wrong) => reading.is_replaceable = true,
        Some(Cancelled) if mention.identifier && has(Cancel) && reading.is_replaceable => reading.stance = Chosen,
        Some(Faulted | Refused | Cancelled | GivenUp) if mention.identifier => reading.is_replaceable |= !has(Cancel),
        Some(GivenUp | Cancelled) if !wanted || rethought || has(Quit) || has(Drop) => reading.stance = Rejected,
        Some(Faulted | Refused) if !wanted || rethought => reading.stance = Rejected,
        _ => {}
    }
}
