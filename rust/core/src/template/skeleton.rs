//! Renders a few messages in place of a long history, and reads off how new messages change the prompt's end.
//!
//! The skeleton keeps both ends of the conversation, and the first and the latest message of each kind. A gap lies
//! only between two messages of one kind, has an even length, and never parts a call from its results. If the new
//! messages change anything before the last gap, the skeleton says nothing and the whole history is rendered.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use minijinja::Value;
use rustc_hash::{FxHashMap, FxHasher};

use super::locality::{Tests, is_word};
use super::{Frames, Request, Template};
use crate::error::Result;
use crate::message::{Content, Json, Message, REASONING_FIELDS, Role};
use shared_vec::common_prefix;

/// How many messages stay at each end.
const END: usize = 3;
/// The newest round stays whole up to this length, since the next user turn may rewrite its reasoning.
const ROUND: usize = 24;
/// The skeleton is thinned, at the cost of one more rendering, when it has grown by this many messages.
const SLACK: usize = 6;
/// A history of more than `LONG` messages that comes at once is taken so many at a time, for frames to apply.
const STRIDE: usize = 24;
const LONG: usize = 256;

#[derive(Clone)]
struct Sample {
    index: usize,
    kind: u64,
    /// Whether it is a text alone, in which the template finds nothing that it tests for.
    is_plain: bool,
    /// The message as the template sees it, kept unless it is plain and so cheap to make.
    value: Option<Value>,
}

#[derive(Clone, Default)]
pub struct Skeleton {
    samples: Vec<Sample>,
    /// The rendering of the samples, if the last turn left it at hand.
    text: Option<Arc<str>>,
    thinned_to: usize,
    /// Whether frames made it, so that the template is known only to copy each of its turns.
    is_framed: bool,
}

/// Gives so many last bytes of the prompt's text so far, or all of it if it has fewer.
pub type Ending<'a> = &'a dyn Fn(usize) -> Cow<'a, [u8]>;

/// A change to the prompt's text: `text[from..]` takes the place of its last `dropped` bytes.
pub struct Edit {
    pub dropped: usize,
    text: Vec<u8>,
    from: usize,
}

impl Edit {
    fn between(old: Ending, text: impl Into<Vec<u8>>) -> Self {
        let (old, text) = (old(usize::MAX), text.into());
        let from = common_prefix(&old, &text);
        Self { dropped: old.len() - from, text, from }
    }

    pub fn tail(&self) -> &[u8] {
        &self.text[self.from..]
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
            Json::Object(fields) => {
                fields.len().min(2).hash(hasher);
                self.hash_fields(fields.iter(), hasher);
            }
        }
    }

    fn hash_fields<'a>(&self, fields: impl Iterator<Item = (&'a String, &'a Json)>, hasher: &mut FxHasher) {
        for (name, value) in fields {
            if REASONING_FIELDS.contains(&&**name) || name.split(|c| !is_word(c)).all(|word| self.words.contains(word))
            {
                name.hash(hasher);
                self.hash_json(value, hasher);
            }
        }
    }

    fn is_plain(&self, message: &Message) -> bool {
        let Content::Text(text) = &message.content else { return false };
        let trimmed = text.trim();
        message.rest().next().is_none()
            && !trimmed.is_empty()
            && !self.equal.contains(trimmed)
            && !self.contained.iter().any(|needle| text.contains(needle))
    }

    fn kind(&self, message: &Message) -> u64 {
        let mut hasher = FxHasher::default();
        message.role.hash(&mut hasher);
        if let Content::Text(text) = &message.content {
            self.hash_text(text, &mut hasher);
        }
        message.parts().iter().for_each(|part| self.hash_json(part, &mut hasher));
        self.hash_fields(message.rest(), &mut hasher);
        hasher.finish()
    }
}

impl Sample {
    fn plain(index: usize, role: Role) -> Self {
        Self { index, kind: role as u64, is_plain: true, value: None }
    }

    fn new(template: &Template, tests: &Tests, index: usize, message: &Message) -> Self {
        if tests.is_plain(message) {
            return Self::plain(index, message.role);
        }
        Self { index, kind: tests.kind(message), is_plain: false, value: Some(template.value(message)) }
    }
}

impl Skeleton {
    fn seen(&self) -> usize {
        self.samples.last().map_or(0, |sample| sample.index + 1)
    }

    /// Renders `request`, whose messages extend those that this skeleton has seen.
    pub fn extend(&self, template: &Template, frames: &Frames, request: &Request, old: Ending) -> Result<(Self, Edit)> {
        let is_long = self.samples.is_empty() && request.messages.len() > LONG && template.copied.is_some();
        let quick = if is_long {
            Self::strided(template, frames, request, old)
        } else {
            self.framed(template, frames, request, old)
        };
        quick.map_or_else(|| self.rendered(template, request, old), Ok)
    }

    /// Gives up once the strides that no frame fits have cost half of what rendering it all would.
    fn strided(template: &Template, frames: &Frames, request: &Request, old: Ending) -> Option<(Self, Edit)> {
        let (mut skeleton, mut spent, len) = (Self::default(), 0, request.messages.len());
        let mut text = Vec::with_capacity(request.messages.iter().map(|message| message.text().len() + 32).sum());
        // Counted from the end, so that each stride ends on the role that the request does.
        let ends = (frames.lead + STRIDE..=len).rev().step_by(STRIDE).collect::<Vec<_>>();
        for (count, &end) in ends.iter().rev().enumerate() {
            let part = Request { messages: &request.messages[..end], ..*request };
            let own = |bytes| Cow::Borrowed(&text[text.len().saturating_sub(bytes)..]);
            let edit;
            (skeleton, edit) = skeleton.framed(template, frames, &part, &own).or_else(|| {
                let is_worthwhile = count < 4 || spent < text.len() / 2;
                let found = is_worthwhile.then(|| skeleton.rendered(template, &part, &own).ok())??;
                spent += if count > 0 { found.1.text.len() } else { 0 };
                Some(found)
            })?;
            text.truncate(text.len() - edit.dropped);
            text.extend_from_slice(edit.tail());
        }
        (!ends.is_empty()).then(|| (skeleton, Edit::between(old, text)))
    }

    pub(super) fn rendered(&self, template: &Template, request: &Request, old: Ending) -> Result<(Self, Edit)> {
        let messages = request.messages;
        let with_calls = || {
            let mut news = self.samples.iter().map(|sample| &messages[sample.index]).chain(&messages[self.seen()..]);
            news.any(|message| message.role == Role::Tool || message.field("tool_calls").is_some())
        };
        let Some(tests) = template.plain_tests().filter(|_| template.local.is_some() || !with_calls()) else {
            return Ok((Self::default(), Edit::between(old, template.render(request)?)));
        };
        let sample = |index: usize| Sample::new(template, tests, index, &messages[index]);

        if !self.samples.is_empty() {
            let samples =
                self.samples.iter().cloned().chain((self.seen()..messages.len()).map(sample)).collect::<Vec<_>>();
            if let Some(edit) = self.splice(template, tests, request, &samples, old) {
                return Ok((Self::new(messages, samples, Some(&edit.text), self.thinned_to), edit));
            }
        }
        let samples: Vec<_> = (0..messages.len()).map(sample).collect();
        let edit = Edit::between(old, render(template, request, &samples)?);
        Ok((Self::new(messages, samples, Some(&edit.text), 0), edit))
    }

    /// What `rendered` gives, without rendering, if every turn in the skeleton and every new one is plain.
    fn framed(&self, template: &Template, frames: &Frames, request: &Request, old: Ending) -> Option<(Self, Edit)> {
        let (copied, messages) = (template.copied.as_ref()?, request.messages);
        let (turns, news) = (self.samples.get(frames.lead..)?, &messages[self.seen()..]);
        let is_copied = |sample: &Sample| sample.is_plain && copied.text(&messages[sample.index]).is_some();
        let is_plain = frames.lead <= END && !turns.is_empty() && (self.is_framed || turns.iter().all(is_copied));
        if !is_plain || turns.len() + news.len() > Frames::MAX_ROLES {
            return None;
        }
        let texts = news.iter().map(|message| copied.text(message)).collect::<Option<Vec<_>>>()?;
        let roles: Vec<_> =
            turns.iter().map(|sample| &messages[sample.index]).chain(news).map(|message| message.role).collect();
        let frame = frames.get(template, request, &roles, news.len())?;
        // The real prompt must end as that of the probes did, from its last text on.
        let last = messages[self.seen() - 1].text();
        old(last.len() + frame.ending.len()).strip_suffix(&frame.ending[..])?.strip_suffix(last.as_bytes())?;

        let pieces = frame.pieces.iter().zip(texts.iter().chain([&""]));
        let mut text = Vec::with_capacity(pieces.clone().map(|(piece, own)| piece.len() + own.len()).sum());
        pieces.flat_map(|(piece, own)| [piece, own.as_bytes()]).for_each(|bytes| text.extend_from_slice(bytes));
        let added = (self.seen()..).zip(news).map(|(index, message)| Sample::plain(index, message.role));
        let samples = self.samples.iter().cloned().chain(added).collect();
        Some((
            Self { is_framed: true, ..Self::new(messages, samples, None, self.thinned_to) },
            Edit { dropped: frame.dropped, text, from: 0 },
        ))
    }

    fn new(messages: &[Message], samples: Vec<Sample>, text: Option<&[u8]>, thinned_to: usize) -> Self {
        let text = || text.and_then(|text| str::from_utf8(text).ok()).map(Arc::from);
        if samples.len() < thinned_to + SLACK {
            return Self { samples, text: text(), thinned_to, is_framed: false };
        }
        let thin = thin(&samples, messages);
        let text = if thin.len() == samples.len() { text() } else { None };
        Self { thinned_to: thin.len(), text, samples: thin, is_framed: false }
    }

    fn splice(
        &self,
        template: &Template,
        tests: &Tests,
        request: &Request,
        samples: &[Sample],
        old: Ending,
    ) -> Option<Edit> {
        let before = self.text.clone().or_else(|| render(template, request, &self.samples).ok().map(Arc::from))?;
        let text = render(template, request, samples).ok()?.into_bytes();
        let from = common_prefix(before.as_bytes(), &text);
        let dropped = before.len() - from;
        let is_real = |tail: usize| tail <= from && *old(before.len() - tail) == before.as_bytes()[tail..];
        let in_tail = dropped == 0 || is_real(self.tail_start(template, tests, request, before.as_bytes())?);
        in_tail.then_some(Edit { dropped, text, from })
    }

    /// A byte of the skeleton's text that is past the last gap. It is found by altering the first message there.
    fn tail_start(&self, template: &Template, tests: &Tests, request: &Request, text: &[u8]) -> Option<usize> {
        let Some(gap) = self.samples.windows(2).rposition(|pair| pair[0].index + 1 != pair[1].index) else {
            return Some(0);
        };
        let (place, altered) = self.samples.iter().enumerate().skip(gap + 1).find_map(|(place, sample)| {
            let (own, mut message) = (&request.messages[sample.index], request.messages[sample.index].clone());
            message.edit_text(|text| Cow::Owned(format!("{}{text}", if text.starts_with('x') { 'y' } else { 'x' })));
            (tests.kind(&message) == tests.kind(own) && message != *own).then_some((place, message))
        })?;
        let mut samples = self.samples.clone();
        samples[place].value = Some(template.value(&altered));
        Some(common_prefix(text, render(template, request, &samples).ok()?.as_bytes()))
    }
}

fn render(template: &Template, request: &Request, samples: &[Sample]) -> Result<String> {
    let value =
        |sample: &Sample| sample.value.clone().unwrap_or_else(|| template.value(&request.messages[sample.index]));
    template.render_values(request, samples.iter().map(value).collect())
}

fn thin(samples: &[Sample], messages: &[Message]) -> Vec<Sample> {
    let role = |place: usize| messages[samples[place].index].role;
    let round = (samples.len().saturating_sub(ROUND)..samples.len()).rfind(|&place| role(place) == Role::User);
    let tail = samples.len().saturating_sub(END).min(round.unwrap_or(usize::MAX));

    let mut ends = FxHashMap::default();
    for (place, sample) in samples.iter().enumerate() {
        ends.entry(sample.kind).or_insert([place; 2])[1] = place;
    }
    let mut needed: Vec<usize> = ends.into_values().flatten().chain(0..END).chain(tail..samples.len()).collect();
    needed.sort_unstable();

    let mut kept = Vec::new();
    let mut place = 0;
    while let Some(sample) = samples.get(place) {
        kept.push(sample.clone());
        let next_needed = needed.get(needed.partition_point(|&needed| needed <= place)).copied().unwrap_or_default();
        let can_skip_to = |&twin: &usize| {
            samples[twin].kind == sample.kind && (twin - place).is_multiple_of(2) && role(twin + 1) != Role::Tool
        };
        if next_needed > place + 1 && role(place + 1) != Role::Tool {
            place = (place + 1..next_needed).rfind(can_skip_to).unwrap_or(place);
        }
        place += 1;
    }
    kept
}
