//! The rules that decide whether a key is kept, for how long, and how fast its priority in the prompt decays.
//!
//! The first rule that matches a key applies. The built-in rules come last, and together they match every key.

use serde::{Deserialize, Serialize};

use super::key::{full_pattern, matches};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    #[default]
    Keep,
    /// Never recorded.
    Drop,
    /// Recorded, and never put in a prompt.
    Archive,
}

/// In the settings: "task", "session", "forever", or a number of turns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Lifetime {
    Task,
    #[default]
    Session,
    Forever,
    #[serde(untagged)]
    Turns(u32),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decay {
    #[default]
    None,
    Linear,
    Exponential,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    pub pattern: String,
    pub action: Action,
    pub lifetime: Lifetime,
    pub decay: Decay,
    /// The age in turns at which an entry's weight has halved, under linear or exponential decay.
    pub half_life: u32,
}

impl Default for Rule {
    fn default() -> Self {
        let (action, lifetime, decay) = Default::default();
        Self { pattern: String::new(), action, lifetime, decay, half_life: 20 }
    }
}

impl Rule {
    /// The priority of an entry of this age when not all entries fit. It is computed in integers, because `powf` may
    /// round differently on another worker.
    pub(super) fn weight(&self, age: u32) -> u64 {
        const FULL: u64 = 1 << 31;
        let fade =
            |weight: u64, age: u32| weight.saturating_sub(weight / 2 * u64::from(age) / u64::from(self.half_life));
        match self.decay {
            Decay::None => FULL + 1,
            Decay::Linear => fade(FULL, age),
            Decay::Exponential => fade(FULL.checked_shr(age / self.half_life).unwrap_or(0), age % self.half_life),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Rules {
    /// The application's rules, then the built-in ones for namespaces.
    listed: Vec<Rule>,
    otherwise: Rule,
}

impl Rules {
    pub fn new(rules: &[Rule]) -> Result<Self, String> {
        let mut listed: Vec<Rule> = Vec::new();
        for rule in rules {
            let refuse = |fault: &str| format!("the rule for {:?} {fault}", rule.pattern);
            let pattern =
                full_pattern(&rule.pattern).map_err(|fault| refuse(&format!("can never match: a key {fault}")))?;
            // A `*` in this pattern's text can only be matched by a `*`. So an earlier pattern that matches the text
            // also matches every key that this one does.
            if let Some(earlier) = listed.iter().find(|earlier| matches(&earlier.pattern, &pattern)) {
                return Err(refuse(&format!("can never match: the rule for {:?} comes first", earlier.pattern)));
            }
            if rule.lifetime == Lifetime::Turns(0) || rule.half_life == 0 {
                return Err(refuse("needs a lifetime and a half_life of at least 1 turn"));
            }
            listed.push(Rule { pattern, ..rule.clone() });
        }
        let mut all = Self::default();
        all.listed.splice(..0, listed);
        Ok(all)
    }

    /// The rule that decides a full key.
    pub fn decide(&self, key: &str) -> &Rule {
        self.listed.get(self.position(key)).unwrap_or(&self.otherwise)
    }

    /// The index in [`Self::all`] of the rule that applies to a full key.
    pub fn position(&self, key: &str) -> usize {
        self.listed.iter().position(|rule| matches(&rule.pattern, key)).unwrap_or(self.listed.len())
    }

    pub fn all(&self) -> impl Iterator<Item = &Rule> {
        self.listed.iter().chain([&self.otherwise])
    }

    /// The index in [`Self::all`] and the lifetime of each rule.
    pub(super) fn lifetimes(&self) -> impl Iterator<Item = (usize, Lifetime)> {
        self.all().map(|rule| rule.lifetime).enumerate()
    }
}

impl Default for Rules {
    fn default() -> Self {
        let rule =
            |pattern: &str, lifetime, decay| Rule { pattern: pattern.into(), lifetime, decay, ..Rule::default() };
        Self {
            listed: vec![
                rule("constraint.*", Lifetime::Session, Decay::None),
                rule("user.*", Lifetime::Forever, Decay::None),
                rule("task.*", Lifetime::Task, Decay::Linear),
            ],
            otherwise: rule("*", Lifetime::Session, Decay::Exponential),
        }
    }
}
