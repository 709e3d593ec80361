//! Renders a few messages in place of a long history, and reads off how new messages change the prompt's end.
//!
//! The skeleton keeps both ends of the conversation, and the first and the latest message of each kind. A gap lies
//! only between two messages of one kind, has an even length, and never parts a call from its results. If the new
//! messages change anything before the last gap, the skeleton says nothing and the whole history is rendered.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};

use minijinja::Value;
use rustc_hash::{FxHashMap, FxHasher};

use super::locality::Tests;
use super::{Request, Template};
use crate::error::Result;
use crate::message::{Content, Json, Message, Role};
use crate::tape::common_prefix;

/// How many messages stay at each end.
const END: usize = 3;
/// The newest round stays whole up to this length, since the next user turn may rewrite its reasoning.
const ROUND: usize = 24;
/// The skeleton is thinned, at the cost of one more rendering, when it has grown by this many messages.
const SLACK: usize = 6;

#[derive(Clone)]
struct Bone {
    index: usize,
    kind: u64,
    value: Value,
}

#[derive(Clone, Default)]
pub struct Skeleton {
    bones: Vec<Bone>,
    /// The rendering of the bones. Empty if there is none, and the next turn renders everything.
    text: String,
    thinned_to: usize,
}

/// A change to the prompt's text: from byte `start` on it is `text[from..]`.
pub struct Edit {
    pub start: usize,
    text: String,
    from: usize,
}

impl Edit {
    fn between(old: &[u8], text: String) -> Self {
        let start = common_prefix(old, text.as_bytes());
        Self { start, text, from: start }
    }

    pub fn tail(&self) -> &[u8] {
        &self.text.as_bytes()[self.from..]
    }
}

impl Tests {
    fn hash_text(&self, text: &str, hasher: &mut FxHasher) {
        let trimmed = text.trim();
        (text.is_empty(), trimmed.is_empty(), self.equal.get(trimmed)).hash(hasher);
        for needle in self.contained.iter().map(String::as_str).filter(|needle| text.contains(needle)) {
            (needle, text.starts_with(needle), text.ends_with(needle)).hash(hasher);
            (trimmed.starts_with(needle), trimmed.ends_with(needle)).hash(hasher);
        }
    }

    /// Hashes the shape of a value: its keys, and what the template's tests say of its strings.
    fn hash_json(&self, json: &Json, hasher: &mut FxHasher) {
        std::mem::discriminant(json).hash(hasher);
        match json {
            Json::Null => {}
            Json::Bool(flag) => flag.hash(hasher),
            Json::Number(number) => number.as_u64().map(|number| number.min(2)).hash(hasher),
            Json::String(text) => self.hash_text(text, hasher),
            Json::Array(items) => items.iter().for_each(|item| self.hash_json(item, hasher)),
            Json::Object(fields) => fields.iter().for_each(|(key, item)| {
                key.hash(hasher);
                self.hash_json(item, hasher);
            }),
        }
    }

    fn kind(&self, message: &Message) -> u64 {
        let mut hasher = FxHasher::default();
        message.role.hash(&mut hasher);
        if let Content::Text(text) = &message.content {
            self.hash_text(text, &mut hasher);
        }
        message.parts().iter().for_each(|part| self.hash_json(part, &mut hasher));
        for (name, value) in message.rest() {
            name.hash(&mut hasher);
            self.hash_json(value, &mut hasher);
        }
        hasher.finish()
    }
}

impl Skeleton {
    /// Renders `request`, whose messages extend those that this skeleton has seen. `old` is the prompt's text so far.
    pub fn extend(&self, template: &Template, request: &Request, old: &[u8]) -> Result<(Self, Edit)> {
        let seen = self.bones.last().map_or(0, |bone| bone.index + 1);
        let messages = request.messages;
        let with_calls = || {
            let mut news = self.bones.iter().map(|bone| &messages[bone.index]).chain(&messages[seen..]);
            news.any(|message| message.role == Role::Tool || message.field("tool_calls").is_some())
        };
        let Some(tests) =
            template.local.as_ref().or_else(|| template.local_without_calls.as_ref().filter(|_| !with_calls()))
        else {
            return Ok((Self::default(), Edit::between(old, template.render(request)?)));
        };
        let bone =
            |index: usize| Bone { index, kind: tests.kind(&messages[index]), value: template.value(&messages[index]) };

        if !self.text.is_empty() {
            let bones = self.bones.iter().cloned().chain((seen..messages.len()).map(bone)).collect::<Vec<_>>();
            if let Some(edit) = self.splice(template, tests, request, &bones, old) {
                return Ok((Self::new(template, request, bones, &edit.text, self.thinned_to), edit));
            }
        }
        let bones: Vec<_> = (0..messages.len()).map(bone).collect();
        let edit = Edit::between(old, render(template, request, &bones)?);
        Ok((Self::new(template, request, bones, &edit.text, 0), edit))
    }

    fn new(template: &Template, request: &Request, bones: Vec<Bone>, text: &str, thinned_to: usize) -> Self {
        if bones.len() < thinned_to + SLACK {
            return Self { bones, text: text.to_owned(), thinned_to };
        }
        let thin = thin(&bones, request.messages);
        let text = if thin.len() == bones.len() { Ok(text.to_owned()) } else { render(template, request, &thin) };
        Self { thinned_to: thin.len(), bones: thin, text: text.unwrap_or_default() }
    }

    fn splice(
        &self,
        template: &Template,
        tests: &Tests,
        request: &Request,
        bones: &[Bone],
        old: &[u8],
    ) -> Option<Edit> {
        let text = render(template, request, bones).ok()?;
        let from = common_prefix(self.text.as_bytes(), text.as_bytes());
        let removed = &self.text.as_bytes()[from..];
        let in_tail =
            removed.is_empty() || (old.ends_with(removed) && from >= self.tail_start(template, tests, request)?);
        in_tail.then(|| Edit { start: old.len() - removed.len(), text, from })
    }

    /// A byte of the skeleton's text that is past the last gap. It is found by altering the first message there.
    fn tail_start(&self, template: &Template, tests: &Tests, request: &Request) -> Option<usize> {
        let Some(gap) = self.bones.windows(2).rposition(|pair| pair[0].index + 1 != pair[1].index) else {
            return Some(0);
        };
        let (place, altered) = self.bones.iter().enumerate().skip(gap + 1).find_map(|(place, bone)| {
            let mut message = request.messages[bone.index].clone();
            message.edit_text(|text| Cow::Owned(format!("{}{text}", if text.starts_with('x') { 'y' } else { 'x' })));
            (tests.kind(&message) == bone.kind && message != request.messages[bone.index]).then_some((place, message))
        })?;
        let mut bones = self.bones.clone();
        bones[place].value = template.value(&altered);
        Some(common_prefix(self.text.as_bytes(), render(template, request, &bones).ok()?.as_bytes()))
    }
}

fn render(template: &Template, request: &Request, bones: &[Bone]) -> Result<String> {
    template.render_values(request, bones.iter().map(|bone| bone.value.clone()).collect())
}

fn thin(bones: &[Bone], messages: &[Message]) -> Vec<Bone> {
    let role = |place: usize| messages[bones[place].index].role;
    let round = (bones.len().saturating_sub(ROUND)..bones.len()).rfind(|&place| role(place) == Role::User);
    let tail = bones.len().saturating_sub(END).min(round.unwrap_or(usize::MAX));

    let mut ends = FxHashMap::default();
    for (place, bone) in bones.iter().enumerate() {
        ends.entry(bone.kind).or_insert([place; 2])[1] = place;
    }
    let mut needed: Vec<usize> = ends.into_values().flatten().chain(0..END).chain(tail..bones.len()).collect();
    needed.sort_unstable();

    let mut kept = Vec::new();
    let mut place = 0;
    while let Some(bone) = bones.get(place) {
        kept.push(bone.clone());
        let next_needed = needed.get(needed.partition_point(|&needed| needed <= place)).copied().unwrap_or_default();
        let can_skip_to = |&twin: &usize| {
            bones[twin].kind == bone.kind && (twin - place).is_multiple_of(2) && role(twin + 1) != Role::Tool
        };
        if next_needed > place + 1 && role(place + 1) != Role::Tool {
            place = (place + 1..next_needed).rfind(can_skip_to).unwrap_or(place);
        }
        place += 1;
    }
    kept
}
