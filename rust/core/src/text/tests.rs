//! Properties of sentences and quotations, on seeded random text.

use super::*;

const PIECES: &str = "I want|you can take|the red one|order A12345|not|never|if|but|he said|thanks|yes|and I|please|\
    ich möchte|nicht|die Bestellung|我想找一家餐馆|不要|如果|好的|黒は|いりません|l'|é|e\u{301}|3|Dr|{\"|👍";
const GAPS: [&str; 16] =
    [" ", " ", " ", " ", ", ", ", ", ". ", "? ", "，", "。", "\n", ": ", " \"", "\" ", "", "\u{2028}"];

/// Texts that are the same in every run.
pub fn samples(count: usize) -> impl Iterator<Item = String> {
    let pieces: Vec<_> = PIECES.split('|').collect();
    let mut state = 1;
    let mut below = move |bound: usize| {
        state = pair(state, 1);
        (state >> 33) as usize % bound
    };
    (0..count)
        .map(move |_| (0..below(16)).flat_map(|_| [pieces[below(pieces.len())], GAPS[below(GAPS.len())]]).collect())
}

fn parts(text: &str, split: fn(&str) -> Vec<std::ops::Range<usize>>) -> Vec<&str> {
    split(text).into_iter().map(|span| &text[span]).collect()
}

#[test]
fn clauses_are_in_order_have_every_word_and_hold_no_line_break() {
    for text in samples(3000) {
        let mut list = Vec::new();
        let all = clauses(&text, &mut list);
        assert!(all.windows(2).all(|pair| pair[0].span.end <= pair[1].span.start), "{text:?}");
        assert!(all.iter().all(|clause| !text[clause.span.clone()].contains(is_line_break)), "{text:?}");
        assert_eq!(all.iter().map(|clause| clause.words.len()).sum::<usize>(), list.len(), "{text:?}");
    }
}

#[test]
fn a_negation_a_condition_or_a_report_is_never_separated_from_its_sentence() {
    for text in samples(3000).filter(|text| !text.starts_with('{')) {
        let (list, spans): (Vec<_>, _) = (words(&text).collect(), quotable(&text));
        for sentence in sentences(&text) {
            let own = || list.iter().filter(|word| sentence.contains(&word.start));
            let span_of = |word: &Word| spans.iter().position(|span| span.contains(&word.start));
            for governor in own().filter(|word| word.cues.has(Cues::NEGATION | Cues::CONDITION | Cues::REPORT)) {
                assert!(own().all(|word| word.is_plain() || span_of(word) == span_of(governor)), "{text:?}");
            }
        }
    }
}

#[test]
fn abbreviations_and_quotations_end_no_sentence() {
    let text = "Ask Dr. Lee, e.g. today. He said \"Go. Now.\" Ich komme am 3. April. 好的。はい。";
    let expected = ["Ask Dr. Lee, e.g. today.", "He said \"Go. Now.\"", "Ich komme am 3. April.", "好的。", "はい。"];
    assert_eq!(parts(text, sentences), expected);
}

#[test]
fn only_clauses_that_stand_alone_are_quoted_apart() {
    assert_eq!(parts("I need a room, it is for my aunt.", quotable), ["I need a room,", "it is for my aunt."]);
    for whole in ["For my aunt, I need a room.", "You need a room, right?", "Ich brauche ein Zimmer, es ist für mich."]
    {
        assert_eq!(parts(whole, quotable), [whole]);
    }
}

#[test]
fn a_courtesy_negates_nothing() {
    let mut list = Vec::new();
    for (text, negates) in
        [("No problem", false), ("I can't wait to go", false), ("区别很大", false), ("No black", true)]
    {
        read(text, &mut list);
        assert_eq!(cues_of(&list).has(Cues::NEGATION), negates, "{text}");
    }
}

#[test]
fn long_runs_without_spaces_are_read_in_linear_time() {
    for piece in ["a.", "a-", "é，", "a, ", "\" a", "der ", "不", "no ", "I, "] {
        let started = std::time::Instant::now();
        quotable(&piece.repeat(40_000));
        assert!(started.elapsed().as_secs() < 10, "{piece}");
    }
}

#[test]
fn a_negation_denies_what_its_scope_reaches() {
    let mut list = Vec::new();
    for (text, expected) in [
        ("I don't want black, give me red", "black"),
        ("I don't like black I want red", "black"),
        ("No peanuts, shellfish or eggs", "peanuts shellfish eggs"),
        ("Not black but red, and never velvet", "black velvet"),
        ("I do not, on any account, want black", "account black"),
        ("No, a taxi", ""),
        ("No problem with black", ""),
        ("不要香菜，换成葱", "香 菜"),
        ("黒はいりません", "黒"),
    ] {
        read(text, &mut list);
        mark_denied(text, &mut list);
        let denied = list.iter().filter(|word| word.cues.has(Cues::DENIED) && !names_nothing(word));
        assert_eq!(denied.map(|word| word.text).collect::<Vec<_>>().join(" "), expected, "{text}");
    }
}

#[test]
fn a_word_of_retraction_takes_something_back_only_in_that_sense() {
    let mut list = Vec::new();
    let taken = ["Scratch that", "Forget my diet", "I changed my mind", "That's wrong", "算了", "Vergiss das"];
    for text in taken.into_iter().chain(["Don't cancel it", "I always forget birthdays", "I took the wrong bus"]) {
        read(text, &mut list);
        assert_eq!(takes_back(text, &list), taken.contains(&text), "{text}");
    }
}
