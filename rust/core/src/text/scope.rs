//! Follows a negation through its segment: how far it reaches forward, and what it says of a subject before it.
//!
//! A negator rejects a value through wanting, being or judging ("don't want black"), and not through an event
//! ("haven't received the black one").

use super::Sense::{self, *};

/// Past this many unknown words, nobody can tell whether a negator reaches a value.
pub const FAR: usize = 4;

/// What the senses before a word or a value make of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scope {
    /// The negators and negative verbs whose scope is still open.
    pub negations: usize,
    /// The last of them.
    pub negator: Option<Sense>,
    /// The first verb in its scope.
    pub verb: Option<Sense>,
    /// Unknown words in its scope.
    pub distance: usize,
    /// The negators cancel each other without choosing: "don't dislike".
    pub is_noncommittal: bool,
    pub wanted: bool,
    /// It is what a change starts from.
    pub source: bool,
    pub mistaken: bool,
    /// `Past`, `Got`, `Sent` or `They`, when the value is told about and not asked for.
    pub told: Option<Sense>,
}

impl Scope {
    /// The scope after all these senses.
    pub fn read(self, before: &[Sense]) -> Self {
        self.along(before).last().unwrap_or(self)
    }

    /// The scope after each of these senses.
    pub(super) fn along(mut self, before: &[Sense]) -> impl Iterator<Item = Self> {
        let (mut previous, mut auxiliary) = (None, true);
        before.iter().map(move |&sense| {
            let negated = self.negations > 0;
            match sense {
                Not | Dislike | Drop | Cancel | Except | Instead => self.negate(sense),
                // A new subject starts a new clause, unless it is what the user does not think or say.
                I | You | They if negated && matches!(self.verb, Some(Think | Say)) => {}
                // "I didn't gather you had red" denies the gathering, or perhaps not.
                You | They if negated && self.verb.is_none() && previous == Some(Other) => self.distance = FAR + 1,
                You | They if negated => self.distance += 1,
                I if negated && previous == Some(Not) && before.first() == Some(&Aux) => {}
                I | Nope | Done | Quit | Rethink | Yes => {
                    let told = self.told.filter(|&told| sense != Rethink && (told, sense) != (They, I));
                    self = Self { told, ..Self::default() }
                }
                // "不合脚要换43": the unknown word was the verb. After "do not" it would be an adverb.
                Want | Become if negated && !auxiliary && self.verb.is_none() && previous == Some(Other) => {
                    self = Self { wanted: true, told: self.told, ..Self::default() }
                }
                // "不用太快圆通就好": the negator has found its object.
                Bad if self.verb == Some(Want) => self = Self::default(),
                // "can't come later than Friday" denies the comparison.
                Than if negated => self = Self::default(),
                Be if previous == Some(Be) => self = Self::default(),
                Be | Want | Become | It if negated && previous == Some(Good) => {
                    self = Self { wanted: true, ..Self::default() }
                }
                Event | Got if negated && matches!(self.verb, None | Some(Have | Be)) && self.negator == Some(Not) => {
                    self = Self::default();
                }
                Other => self.distance += usize::from(negated),
                Change | From => self.source = true,
                To => self.source = false,
                Wrong if !negated => self.mistaken = true,
                Be => self.mistaken = false,
                Got | Sent => self.told = Some(sense),
                // In "get my sister the black one" and "for my sister" it is still the user who wants.
                They if !self.wanted && previous != Some(To) => self.told = Some(They),
                Past => (self.told, self.wanted) = (self.told.or(Some(Past)), false),
                Want | Prefer if self.told == Some(They) => self.wanted = true,
                Prefer | Become => (self.wanted, self.told, self.source) = (true, None, false),

                Want => self.wanted = self.told.is_none(),
                _ => {}
            }
            let verb = matches!(sense, Want | Prefer | Become | Change | Be | Have | Say | Think | Good | Past);
            if verb
                && self.negations > 0
                && (matches!(self.verb, None | Some(Be)) || previous == Some(Have))
                && self.distance == 0
            {
                self.verb = Some(sense);
            }
            if sense == Not {
                auxiliary = matches!(previous, Some(Aux | Be));
            }
            previous = Some(sense);
            self
        })
    }

    fn negate(&mut self, negator: Sense) {
        // "don't like it don't send black" says no twice; "can't do without" and "don't cancel" say yes.
        let separate = self.distance > 0 && negator != Except
            || negator == Instead
            || negator == Not && self.negator == Some(Cancel);
        self.is_noncommittal =
            self.negations > 0 && !separate && (negator == Dislike || negator == Not && self.verb.is_some());
        self.negations = if separate { 1 } else { self.negations + 1 };
        (self.negator, self.verb, self.distance) = (Some(negator), None, 0);
    }

    pub fn negated(&self) -> bool {
        self.negations % 2 == 1
    }
}

/// What the words after a value say about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Approved,
    /// "is too small"
    Faulted,
    /// "不要了"
    Refused,
    /// "取消", which holds even of a value that was asked for in the same breath.
    Cancelled,
    /// "算了"
    GivenUp,
    /// "is wrong", "不是"
    Denied,
    Unavailable,
    /// "换成", with or without what.
    Replaced,
}

pub fn verdict(after: &[Sense]) -> Option<Verdict> {
    let (mut negations, mut unknown) = (0, 0);
    for (at, &sense) in after.iter().enumerate() {
        let negated = negations % 2 == 1;
        let rest = &after[at + 1..];
        // A verb with an object of its own is not about the value: "黑色不要包装".
        let object = || {
            matches!(
                rest.iter().find(|s| !matches!(s, Want | To | It | Be)),
                Some(Other | Bad | Wrong | Change | Become | Event)
            )
        };
        let either = |plain, negative| if negated { negative } else { plain };
        return match sense {
            Not => {
                negations += 1;
                continue;
            }
            Other | Event | Got | Sent if negations > 0 || sense != Other || unknown == 3 => None,
            Other => {
                unknown += 1;
                continue;
            }
            Want | Prefer | Past if negated && rest.first() == Some(&Not) && rest.get(1) != Some(&Good) => None,
            Want | Prefer | Past if negated => {
                (!object() && !rest.iter().take(3).any(|s| matches!(s, Cancel | Drop))).then_some(Verdict::Refused)
            }
            Want | Prefer if rest.iter().all(|s| matches!(s, It | Done)) => Some(Verdict::Approved),
            Have if negated => (!object()).then_some(Verdict::Unavailable),
            Good if rest.first() == Some(&Not) => continue,
            Good => either(Some(Verdict::Approved), Some(Verdict::Faulted)),
            Bad => either(Some(Verdict::Faulted), Some(Verdict::Approved)),
            Wrong if unknown > 0 || object() || after.first() == Some(&Have) => None,
            Wrong => either(Some(Verdict::Denied), Some(Verdict::Approved)),
            Nope => Some(Verdict::Denied),
            Yes => Some(Verdict::Approved),
            Lacking => either(Some(Verdict::Unavailable), None),
            Dislike | Drop | Cancel if object() => None,
            Dislike => either(Some(Verdict::Refused), None),
            Drop | Cancel => either(Some(Verdict::Cancelled), Some(Verdict::Approved)),
            Quit => Some(Verdict::GivenUp),
            Become | Change => either(Some(Verdict::Replaced), None),
            _ => continue,
        };
    }
    let bare = negations % 2 == 1 && !after.iter().any(|sense| matches!(sense, To | Think | Say));
    bare.then_some(if after.contains(&Aux) { Verdict::Faulted } else { Verdict::Denied })
}
