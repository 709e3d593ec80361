//! When a compaction starts, how far it goes, and in what order things give way.

use super::*;
use crate::{Error, Part, Strategy};

fn marks(high: f64, low: f64) -> impl FnOnce(&mut Settings) {
    move |settings| (settings.high_watermark, settings.low_watermark) = (Some(high), Some(low))
}

fn rounds_in(prompt: &Prompt) -> usize {
    prompt.messages().iter().filter(|message| message.role == Role::User).count()
}

#[test]
fn a_compaction_starts_at_the_high_watermark_and_goes_down_to_the_low_one() {
    for seed in 0..10 {
        let session = manager(4000, |settings| {
            marks(0.8, 0.5)(settings);
            settings.recall_tokens = Some(0);
        });
        let prompts = play(&session.session(), &chat(seed, 150));
        let compactions: Vec<_> =
            prompts.array_windows().filter(|[before, now]| now.epoch() > before.epoch()).collect();
        assert!(compactions.len() > 5);
        for [before, now] in compactions {
            assert!((3000..=3210).contains(&before.tokens()), "{}", before.tokens());
            assert!((1200..=2020).contains(&now.tokens()), "{}", now.tokens());
        }
    }
}

#[test]
fn with_both_watermarks_at_the_budget_the_window_slides() {
    let manager = manager(1000, |settings| {
        marks(1.0, 1.0)(settings);
        settings.strategy = Strategy::Window;
    });
    let prompts = play(&manager.session(), &chat(1, 60));
    // A round has at most 130 tokens, so no other would have fitted.
    assert!(prompts[20..].iter().all(|prompt| prompt.tokens() > 1000 - 130));
}

#[test]
fn the_window_is_always_the_newest_messages_without_a_gap() {
    for prompt in play(&manager(900, |_| {}).session(), &chat(2, 80)) {
        let turns = prompt.origins().iter().filter(|origin| origin.part == Part::Turn);
        let places: Vec<_> = turns.filter_map(|origin| origin.index()).collect();
        assert!(places.array_windows().all(|[a, b]| a + 1 == *b) && places.len() >= 3.min(places[0] + 1));
    }
}

#[test]
fn no_prompt_has_more_rounds_than_max_rounds() {
    for most in 1..6 {
        let prompts = play(&manager(100_000, |settings| settings.max_rounds = Some(most)).session(), &chat(3, 30));
        assert_eq!(prompts.iter().map(rounds_in).max(), Some(most as usize));
    }
}

#[test]
fn the_request_stays_through_a_long_tool_loop() {
    let mut messages = vec![Message::user("Check every parcel of order A123.")];
    for step in 0..60 {
        let ids = [step.to_string()];
        messages.extend([calls(&ids, "{}"), Message::result(&ids[0], &"late ".repeat(40))]);
    }
    let prompts = play(&manager(1500, |_| {}).session(), &messages);
    assert!(prompts.iter().all(|prompt| prompt.messages()[0].text().contains("Check every parcel of order A123.")));
    let last = &prompts[prompts.len() - 1];
    assert_eq!((last.origins()[0].part, last.origins()[0].index()), (Part::Pinned, Some(0)));
    assert_eq!(last.messages().last(), messages.last());
}

#[test]
fn a_message_over_the_budget_loses_its_middle_and_the_log_keeps_it() {
    let session = manager(600, |_| {}).session();
    let message = Message::user(&format!("Read this. {} What does it say?", "word ".repeat(5000)));
    session.add(std::slice::from_ref(&message)).unwrap();
    let prompt = session.prompt().unwrap();
    let shown = prompt.messages()[0].text();
    assert!(shown.starts_with("Read this.") && shown.contains("characters cut") && shown.ends_with("it say?"));
    assert!((580..=600).contains(&prompt.tokens()));
    assert_eq!(session.messages().unwrap(), [message]);
}

#[test]
fn the_full_strategy_refuses_rather_than_evicts() {
    let session = manager(500, |settings| settings.strategy = Strategy::Full).session();
    session.add(&chat(4, 20)).unwrap();
    assert!(matches!(session.prompt(), Err(Error::Budget { budget: 500, needed: 501.., .. })));
}

#[test]
fn a_slot_outlives_every_compaction() {
    let session = manager(800, |_| {}).session();
    session.set_slot("shoe_size", "43").unwrap();
    assert!(play(&session, &chat(5, 80)).iter().all(|prompt| prompt.text().unwrap().contains("shoe_size: 43")));
}
