//! Finds the grammatical cues of a sentence: who it is about, its tense and mood, and how long it holds.
//!
//! Each language has a file in `cues/`. An entry is one or more classes, a colon and phrases separated by commas, and
//! it may go on in indented lines. In a phrase, `a/b` is either word, `*` is any word or any part of one, `^` is the
//! start of a clause and `$` is its end. Scripts without spaces are matched a character at a time.
//!
//! The longest phrase at a place wins, so `i want` overrides `i`. Of two that are equally long, the one spelled out
//! wins over the one with `*`. Three classes are not cues: `skip` words are ignored, `join` words start a new clause,
//! and `common` phrases only override shorter ones and help to tell the language.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use crate::text::{Word, WordKind, fold, hash, pause, words};

/// A set of cue classes.
pub type Cues = u32;

/// The speaker is the subject of a verb in the present: "I swim", "soy".
pub const SELF: Cues = 1;
/// The speaker is involved in a looser way: "my", "I'm working".
pub const MINE: Cues = 1 << 1;
/// A predicate of ability or state, or a generic subject: "can't", "住在", "all".
pub const STATE: Cues = 1 << 2;
pub const TASTE: Cues = 1 << 3;
/// A habit, or a time with no end: "always", "from now on".
pub const LASTING: Cues = 1 << 4;
/// A prohibition, an obligation, or an order about the manner of doing things.
pub const RULE: Cues = 1 << 5;
/// Those who are part of the speaker's life.
pub const KIN: Cues = 1 << 6;
/// Health, age and diet, where forgetting does the most harm.
pub const CONDITION: Cues = 1 << 7;
/// A wish or an order that is over once it is met.
pub const ERRAND: Cues = 1 << 8;
/// A request in the form of a question: "could you".
pub const POLITE: Cues = 1 << 9;
/// A time near the moment of speaking, or a state that soon ends.
pub const PASSING: Cues = 1 << 10;
pub const PAST: Cues = 1 << 11;
/// A reference to something at hand: "that one".
pub const SPECIFIC: Cues = 1 << 12;
/// Greetings, thanks, and remarks on the conversation itself.
pub const TALK: Cues = 1 << 13;
pub const ASK: Cues = 1 << 14;
/// Words that bring in a document or someone else's speech.
pub const QUOTING: Cues = 1 << 15;
/// A hint that something has changed: "now", "actually".
pub const CHANGE: Cues = 1 << 16;
/// Something is plainly taken back. [`crate::text::takes_back`] decides that, and the lists add to it the marks of a
/// state that has ended ("no longer") and the wordings and languages that it does not know.
pub const RETRACT: Cues = 1 << 17;
/// A determiner that picks out one thing. "I need a taxi" is an errand, whereas "I need large print" may be for good.
pub const INSTANCE: Cues = 1 << 18;
const SKIP: Cues = 1 << 19;
const JOIN: Cues = 1 << 20;

/// The names of the classes, in the order of their bits.
const CLASSES: &str = "self mine state taste lasting rule kin condition errand polite passing past specific talk ask \
    quoting change retract instance skip join common";

/// When a sentence fits two languages equally well, the earlier is taken.
const FILES: [&str; 10] = [
    include_str!("cues/en.txt"),
    include_str!("cues/zh.txt"),
    include_str!("cues/ja.txt"),
    include_str!("cues/ko.txt"),
    include_str!("cues/es.txt"),
    include_str!("cues/de.txt"),
    include_str!("cues/fr.txt"),
    include_str!("cues/pt.txt"),
    include_str!("cues/it.txt"),
    include_str!("cues/ru.txt"),
];

static LEXICON: LazyLock<Lexicon> = LazyLock::new(Lexicon::new);

/// A trie of phrases, a word to an edge. Its first nodes are the roots of the languages.
#[derive(Default)]
struct Lexicon {
    nodes: Vec<Node>,
    edges: FxHashMap<(usize, u64), usize>,
    /// For each word, one bit for each language that lists it.
    languages: FxHashMap<u64, u16>,
}

#[derive(Clone, Default)]
struct Node {
    cues: Cues,
    patterns: Vec<Pattern>,
}

/// An edge with a `*`.
#[derive(Clone)]
struct Pattern {
    prefix: &'static str,
    suffix: &'static str,
    /// The `outline` of a word that fits, and the bits of it that matter. One comparison rules out nearly every word.
    outline: u32,
    mask: u32,
    next: usize,
}

impl Pattern {
    /// Words of one or two letters are too short to have an ending, and the ends of a clause are not words.
    fn fits(&self, token: &Token) -> bool {
        let is_long = if self.mask == 0 { !matches!(token.text, "^" | "$") } else { token.text.len() > 2 };
        is_long
            && begins(token.text.chars(), self.prefix.chars())
            && begins(token.text.chars().rev(), self.suffix.chars().rev())
    }
}

fn begins(mut word: impl Iterator<Item = char>, mut part: impl Iterator<Item = char>) -> bool {
    part.all(|c| word.next().map(fold) == Some(c))
}

/// A byte for each of the first two letters of `start` and the last two of `end`, or 0 where there is none.
fn outline(start: &str, end: &str, byte: impl Fn(char) -> u8) -> u32 {
    let (mut start, mut end) = (start.chars(), end.chars().rev());
    u32::from_le_bytes([start.next(), start.next(), end.next(), end.next()].map(|c| c.map_or(0, &byte)))
}

#[derive(Clone, Copy)]
struct Token<'a> {
    text: &'a str,
    hash: u64,
    outline: u32,
}

impl<'a> Token<'a> {
    /// A character or an end of a clause. Neither has a prefix or a suffix.
    fn new(text: &'a str) -> Self {
        Self { text, hash: hash(text), outline: 0 }
    }
}

/// Adds a word, or each character of it if its script has no spaces.
fn push_tokens<'a>(tokens: &mut Vec<Token<'a>>, word: &Word<'a>) {
    if word.kind == WordKind::Unspaced {
        tokens.extend(word.text.split_inclusive(|_| true).map(Token::new));
    } else {
        let outline = outline(word.text, word.text, |c| fold(c) as u8);
        tokens.push(Token { text: word.text, hash: word.hash, outline });
    }
}

impl Lexicon {
    fn new() -> Self {
        let mut lexicon = Self { nodes: vec![Node::default(); FILES.len()], ..Self::default() };
        for (language, file) in FILES.iter().enumerate() {
            let mut class = 0;
            for line in file.lines().filter(|line| !line.starts_with('#')) {
                let (name, phrases) = line.split_once(": ").unwrap_or(("", line));
                if !name.is_empty() {
                    let named =
                        CLASSES.split(' ').enumerate().filter(|(_, known)| name.split(' ').any(|name| name == *known));
                    class = named.map(|(bit, _)| 1 << bit).sum();
                }
                for phrase in phrases.split(',').filter(|phrase| !phrase.trim().is_empty()) {
                    let mut ends = vec![language];
                    for choices in phrase.split_whitespace() {
                        let paths = ends.iter().flat_map(|&from| choices.split('/').map(move |word| (from, word)));
                        ends = paths.map(|(from, word)| lexicon.extend(language, from, word)).collect();
                    }
                    ends.into_iter().for_each(|end| lexicon.nodes[end].cues |= class);
                }
            }
        }
        lexicon
    }

    /// The node that `word` leads to, which is added if it is new.
    fn extend(&mut self, language: usize, mut node: usize, word: &'static str) -> usize {
        if let Some((prefix, suffix)) = word.split_once('*') {
            if let Some(known) =
                self.nodes[node].patterns.iter().find(|known| (known.prefix, known.suffix) == (prefix, suffix))
            {
                return known.next;
            }
            let next = self.nodes.len();
            let (outline, mask) = (outline(prefix, suffix, |c| c as u8), outline(prefix, suffix, |_| u8::MAX));
            self.nodes[node].patterns.push(Pattern { prefix, suffix, outline, mask, next });
            self.nodes.push(Node::default());
            return next;
        }
        let mut tokens = Vec::from_iter(matches!(word, "^" | "$").then(|| Token::new(word)));
        words(word).for_each(|word| push_tokens(&mut tokens, &word));
        for token in tokens {
            *self.languages.entry(token.hash).or_default() |= 1 << language;
            if self.class(language, token) & SKIP == 0 {
                node = *self.edges.entry((node, token.hash)).or_insert(self.nodes.len());
                self.nodes.resize_with(self.nodes.len().max(node + 1), Node::default);
            }
        }
        node
    }

    /// The classes of one word on its own.
    fn class(&self, language: usize, token: Token) -> Cues {
        self.edges.get(&(language, token.hash)).map_or(0, |&node| self.nodes[node].cues)
    }

    /// The language that lists the most of these words. Kana and Han characters need not be listed.
    fn language(&self, tokens: &[Token]) -> usize {
        let mut votes = [0_usize; FILES.len()];
        for token in tokens.iter().filter(|token| token.text != "$") {
            let mut languages = match token.text.chars().next() {
                Some('\u{3041}'..='\u{30ff}') => 0b100,
                Some('\u{3400}'..='\u{9fff}') => 0b110,
                _ => self.languages.get(&token.hash).copied().unwrap_or(0),
            };
            while languages != 0 {
                votes[languages.trailing_zeros() as usize] += 1;
                languages &= languages - 1;
            }
        }
        (0..FILES.len()).rev().max_by_key(|&language| votes[language]).unwrap_or(0)
    }

    /// The length and the classes of the longest phrase that opens `tokens`, starting from `node`.
    fn longest(&self, node: usize, tokens: &[Token]) -> (usize, Cues) {
        let mut best = (0, self.nodes[node].cues);
        let Some((token, rest)) = tokens.split_first() else { return best };
        let patterns =
            self.nodes[node].patterns.iter().filter(|one| token.outline & one.mask == one.outline && one.fits(token));
        for &next in self.edges.get(&(node, token.hash)).into_iter().chain(patterns.map(|pattern| &pattern.next)) {
            let (length, cues) = self.longest(next, rest);
            if cues != 0 && length + 1 > best.0 {
                best = (length + 1, cues);
            }
        }
        best
    }

    /// The cues of a clause, given as its words between `^` and `$`.
    fn cues(&self, language: usize, clause: &[Token]) -> Cues {
        // A phrase with `^` says what form the clause has, so its words still count with their own meaning.
        let (length, opening) = self.longest(language, clause);
        let mut found = if length > self.longest(language, &clause[1..]).0 { opening } else { 0 };
        let mut at = 1;
        while at + 1 < clause.len() {
            let (length, cues) = self.longest(language, &clause[at..]);
            found |= cues;
            at += length.max(1);
        }
        found
    }
}

/// The cues of each clause of a sentence, which is given as some words of `text`.
///
/// These clauses are only scored and never quoted alone, so they end at every pause.
pub fn clause_cues(text: &str, sentence: &[Word]) -> Vec<Cues> {
    let lexicon = &*LEXICON;
    let (start, end) = (Token::new("^"), Token::new("$"));
    let mut tokens = Vec::with_capacity(2 * sentence.len());
    for (at, word) in sentence.iter().enumerate() {
        push_tokens(&mut tokens, word);
        let gap = sentence.get(at + 1).map(|next| &text[word.end()..next.start]);
        // A hyphen or a wrapped line is no pause. What follows a colon and each item of a list are scored on their own.
        let ends = |c: char| c != '\n' && pause(c).is_some() || matches!(c, ':' | '：' | '、');
        if gap.is_none_or(|gap| !matches!(gap, "" | " " | "-") && gap.contains(ends)) {
            tokens.push(end);
        }
    }
    let language = lexicon.language(&tokens);
    let (mut found, mut clause) = (Vec::new(), Vec::with_capacity(tokens.len() + 1));
    clause.push(start);
    for token in tokens {
        let class = if token.text == "$" { JOIN } else { lexicon.class(language, token) };
        if class & (JOIN | SKIP) == 0 {
            clause.push(token);
        } else if class & JOIN != 0 && clause.len() > 1 {
            clause.push(end);
            found.push(lexicon.cues(language, &clause));
            clause.truncate(1);
        }
    }
    found
}

#[test]
fn every_entry_names_known_classes() {
    let entries = FILES.iter().flat_map(|file| file.lines()).filter(|line| line.starts_with(char::is_alphabetic));
    for entry in entries {
        let names = entry.split_once(": ").map_or(entry, |(names, _)| names);
        assert!(names.split(' ').all(|name| CLASSES.split(' ').any(|known| known == name)), "{entry}");
    }
}
