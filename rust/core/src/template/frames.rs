//! Writes turns of plain text into the prompt without running the template.
//!
//! With ChatML, adding an answer and a question always appends the answer, `<|im_end|>\n<|im_start|>user\n`, the
//! question, and another constant. Some templates first remove a constant ending. These constants are a *frame*. As
//! long as the template only copies the texts, the frame depends only on the roles in the skeleton and of the new
//! messages.
//!
//! A frame is learned once by rendering *probes*, which are made-up texts that any trimming, escaping or change of case
//! would alter. It is learned with short probes and with long ones, and used only if both agree. It then serves every
//! session that has the same tools and the same system prompt, or any system prompt that the template only copies.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::sync::Arc;

use aho_corasick::AhoCorasick;
use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use sha2::{Digest, Sha256};

use super::python::is_space;
use super::{Request, Template};
use crate::message::{Content, Json, Message, Role};
use shared_vec::common_prefix;

const MAX_FRAMES: usize = 1024;
/// Private-use characters that open and close a probe.
const OPEN: char = '\u{f8f0}';
const CLOSE: char = '\u{f8f1}';
/// Characters that a template might transform. A probe has all those that the template does not test for.
const SAMPLES: [&str; 17] =
    ["aB", "Cd", " ", "  ", "\n", "\n\n", "\r\n", "\t", "\"", "'", "\\", "<", "&", "é", "中", "7", "."];

/// Recognises the texts that a template will treat exactly as it treats a probe, by copying them unchanged.
pub struct CopiedText {
    /// Searches for every constant that the template compares with a message's text.
    needles: AhoCorasick,
    constants: BTreeSet<String>,
    sample: String,
    pub reads_clock: bool,
    /// Whether all of this also holds in a conversation that has tool calls.
    pub allows_calls: bool,
}

impl CopiedText {
    pub fn new(constants: &BTreeSet<String>, reads_clock: bool, allows_calls: bool) -> Option<Self> {
        let constants: BTreeSet<_> = constants.iter().filter(|text| !text.is_empty()).cloned().collect();
        let needles = AhoCorasick::builder().ascii_case_insensitive(true).build(&constants).ok()?;
        let sample = SAMPLES.iter().filter(|sample| !needles.is_match(sample)).copied().collect::<Vec<_>>().join("·");
        let copied = Self { needles, constants, sample, reads_clock, allows_calls };
        copied.is_only_copied(&copied.probe(0, 2)).then_some(copied)
    }

    /// A probe that is unique to the message at `place`. `repeats` sets its length.
    pub fn probe(&self, place: usize, repeats: usize) -> String {
        format!("{OPEN}{}{}{CLOSE}", "·".repeat(place), self.sample.repeat(repeats))
    }

    /// Whether none of the template's trimming or comparisons could treat `text` differently from a probe.
    fn is_only_copied(&self, text: &str) -> bool {
        text.chars().nth(1).is_some()
            && !text.starts_with(is_space)
            && !text.ends_with(is_space)
            && !self.needles.is_match(text)
            && !self.constants.iter().any(|constant| constant.len() > text.len() && constant.contains(text))
    }

    /// The message's text, if the template only copies that text.
    pub fn text<'a>(&self, message: &'a Message) -> Option<&'a str> {
        let Content::Text(text) = &message.content else { return None };
        self.is_only_copied(text).then_some(text)
    }

    /// The white space that opens a message's text, the rest of it, and the white space that ends it, if the template
    /// only copies the rest.
    pub fn trimmed_text<'a>(&self, message: &'a Message) -> Option<[&'a str; 3]> {
        let Content::Text(text) = &message.content else { return None };
        let (before, rest) = text.split_at(text.len() - text.trim_start_matches(is_space).len());
        let (own, after) = rest.split_at(rest.trim_end_matches(is_space).len());
        let is_copied = self.is_only_copied(own) && (own.len() == text.len() || !self.needles.is_match(&**text));
        is_copied.then_some([before, own, after])
    }
}

#[derive(PartialEq)]
pub struct Frame {
    /// What the old prompt has after its last message's text. The turn removes the last `dropped` bytes of it.
    pub ending: Vec<u8>,
    pub dropped: usize,
    /// The constant text before, between and after the new messages' texts.
    pub pieces: Vec<Vec<u8>>,
}

/// The roles of the skeleton and the new messages at three bits each, the number of new messages, and the clock if the
/// template reads it.
type Key = (u128, usize, i64);

/// The frames learned so far for one template and one preamble.
pub struct Frames {
    /// How many messages the preamble has.
    pub lead: usize,
    turns: Learned<Key, Frame>,
    /// The frames of a preamble that has probes in place of this one's messages.
    common: Option<Arc<CommonFrames>>,
    /// The constant pieces of the text after a sampled reply.
    pub(super) bridges: Learned<Vec<u8>, Vec<String>>,
}

/// The frames of all preambles that have the same tools, and plain messages of the same roles.
pub struct CommonFrames {
    lead: Vec<Message>,
    /// The rendering of `lead` and a first turn.
    smallest: String,
    frames: Frames,
}

/// What has been learned under each key, or that nothing could be.
pub struct Learned<K, V>(RwLock<FxHashMap<K, Option<Arc<V>>>>);

impl<K, V> Default for Learned<K, V> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<K: Hash + Eq, V> Learned<K, V> {
    pub fn get(&self, key: K, learn: impl FnOnce() -> Option<V>) -> Option<Arc<V>> {
        // Never wait for the lock: if another thread held it during a `fork`, it stays locked in the child for ever.
        if let Some(known) = self.0.try_read()?.get(&key) {
            return known.clone();
        }
        let learned = learn().map(Arc::new);
        if let Some(mut known) = self.0.try_write() {
            if known.len() >= MAX_FRAMES {
                known.clear();
            }
            known.insert(key, learned.clone());
        }
        learned
    }
}

impl Frames {
    /// The most roles that fit in a `Key`.
    pub const MAX_ROLES: usize = 42;

    pub fn new(lead: usize) -> Self {
        Self { lead, turns: Learned::default(), common: None, bridges: Learned::default() }
    }

    /// The frames of a preamble, given the request that has it and one more message, and the `text` of that.
    ///
    /// Many applications write each user's name or the date into the system prompt. This spares each of those
    /// conversations the learning.
    pub fn sharing(template: &Template, smallest: &Request, tools: &[Json], text: &str) -> Self {
        let (lead, turn) = smallest.messages.split_at(smallest.messages.len() - 1);
        let common = template.copied.as_ref().filter(|_| !lead.is_empty()).and_then(|copied| {
            let own = |message| copied.trimmed_text(message).filter(|_| template.accepts.sees_only_content(message));
            let texts = lead.iter().map(own).collect::<Option<Vec<_>>>()?;
            // The white space around a text is part of the key, since the template may trim it.
            let shape: Vec<_> =
                lead.iter().zip(&texts).map(|(own, text)| (own.role.name(), text[0], text[2])).collect();
            let probe = |place: usize| copied.probe(Self::MAX_ROLES + place, 1);
            let key = Sha256::digest(serde_json::to_vec(&(&shape, tools)).ok()?).into();
            let common = template.common_frames.get(key, || {
                let probed = |(place, [before, _, after]): (usize, &[&str; 3])| {
                    Message::plain(lead[place].role, &[before, &*probe(place), after].concat())
                };
                let lead: Vec<_> = texts.iter().enumerate().map(probed).collect();
                let smallest = template.render(&Request { messages: &[&lead, turn].concat(), ..*smallest }).ok()?;
                Some(CommonFrames { frames: Self::new(lead.len()), lead, smallest })
            })?;
            let filled = |text: String, (place, own): (usize, &[&str; 3])| text.replace(&probe(place), own[1]);
            (texts.iter().enumerate().fold(common.smallest.clone(), filled) == text).then_some(common)
        });
        Self { common, ..Self::new(lead.len()) }
    }

    /// The frame for adding the last `new` of `roles`, learned on first use. `roles` leaves out the preamble.
    pub fn get(&self, template: &Template, request: &Request, roles: &[Role], new: usize) -> Option<Arc<Frame>> {
        let copied = template.copied.as_ref()?;
        let packed = roles.iter().fold(0, |packed, &role| packed << 3 | (role as u128 + 1));
        let key = (packed, new, if copied.reads_clock { request.clock } else { 0 });
        let common = self.common.as_ref().and_then(|common| {
            common.frames.get(template, &Request { messages: &common.lead, ..*request }, roles, new)
        });
        if common.is_some() {
            return common;
        }
        self.turns.get(key, || {
            let [short, long] = [1, 40].map(|repeats| self.learn(template, request, roles, new, repeats));
            short.filter(|short| Some(short) == long.as_ref())
        })
    }

    /// Renders probes with and without the new messages, and extracts the frame. Returns `None` if the difference is
    /// anything but the new probes between constant pieces.
    fn learn(
        &self,
        template: &Template,
        request: &Request,
        roles: &[Role],
        new: usize,
        repeats: usize,
    ) -> Option<Frame> {
        let copied = template.copied.as_ref()?;
        let probes: Vec<_> = (0..roles.len()).map(|place| copied.probe(place, repeats)).collect();
        let turns = roles.iter().zip(&probes).map(|(&role, probe)| Message::plain(role, probe));
        let messages: Vec<_> = request.messages[..self.lead].iter().cloned().chain(turns).collect();
        let render = |len: usize| template.render(&Request { messages: &messages[..len], ..*request }).ok();
        let (before, after) = (render(messages.len() - new)?, render(messages.len())?);

        let (old_probes, new_probes) = probes.split_at(roles.len() - new);
        let from = after.floor_char_boundary(common_prefix(before.as_bytes(), after.as_bytes()));
        // Only what follows the last old message may change.
        let ending = before.rsplit_once(old_probes.last()?)?.1;
        let dropped = Some(before.len() - from).filter(|&dropped| dropped <= ending.len())?;
        let (mut pieces, mut rest) = (Vec::new(), &after[from..]);
        for probe in new_probes {
            let piece;
            (piece, rest) = rest.split_once(probe)?;
            pieces.push(piece);
        }
        pieces.push(rest);
        let is_constant = pieces.iter().chain([&ending]).all(|piece| !piece.contains([OPEN, CLOSE, '·']));
        is_constant.then(|| Frame {
            ending: ending.into(),
            dropped,
            pieces: pieces.into_iter().map(Into::into).collect(),
        })
    }
}
