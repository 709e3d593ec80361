//! A turn costs what is new in it. These tests count work, so that they fail if a fast path is no longer taken.

use super::*;
use crate::work::Work;

/// The work of adding `new` and making the prompt, after a warm-up on `history`.
fn cost(model: Model, history: &[Message], new: &[Message]) -> Work {
    let session = ContextManager::new(model, Settings::with_budget(10_000_000)).unwrap().session();
    play(&session, history);
    let before = Work::so_far();
    session.add(new).and_then(|()| session.prompt()).unwrap();
    let after = Work::so_far();
    Work {
        rendered_messages: after.rendered_messages - before.rendered_messages,
        presented_messages: after.presented_messages - before.presented_messages,
        encoded_bytes: after.encoded_bytes - before.encoded_bytes,
        slowly_encoded_bytes: after.slowly_encoded_bytes - before.slowly_encoded_bytes,
        replayed_records: after.replayed_records - before.replayed_records,
        parsed_messages: after.parsed_messages - before.parsed_messages,
        written_messages: after.written_messages - before.written_messages,
        listed_slots: after.listed_slots - before.listed_slots,
        indexed_bytes: after.indexed_bytes - before.indexed_bytes,
    }
}

fn plain_turn(model: Model) -> Work {
    let messages = chat(0, 201);
    cost(model, &messages[..399], &messages[399..401])
}

#[test]
fn a_plain_turn_runs_no_template_and_encodes_only_its_own_text() {
    let work = plain_turn(tiny());
    assert_eq!(Work { encoded_bytes: 0, ..work }, Work { presented_messages: 2, ..Work::default() });
    assert!((60..250).contains(&work.encoded_bytes), "{work:?}");
}

#[test]
fn a_hosted_model_counts_only_the_new_messages() {
    let work = plain_turn(Model::hosted("gpt-4o").unwrap());
    assert!(work.presented_messages == 2 && (30..150).contains(&work.encoded_bytes), "{work:?}");
}

#[test]
fn a_tool_step_renders_a_few_messages_however_long_the_loop_is() {
    let step = |number: usize| [calls(&[number.to_string()], "{}"), Message::result(&number.to_string(), "found")];
    let history: Vec<_> = [Message::user("Go.")].into_iter().chain((0..200).flat_map(step)).collect();
    let work = cost(tiny(), &history, &step(200));
    assert!(work.rendered_messages < 60 && work.encoded_bytes < 250, "{work:?}");
}

#[test]
fn a_template_that_numbers_its_messages_is_rendered_whole_but_still_encoded_in_part() {
    let work = plain_turn(tiny_with("{% for m in messages %}<|open|>{{ loop.index }} {{ m.content }}{% endfor %}"));
    assert!(work.rendered_messages == 401 && work.encoded_bytes < 250, "{work:?}");
}

#[test]
fn a_template_whose_check_cannot_be_rendered_is_not_trusted() {
    let refuses_the_sample = "{% for m in messages %}{% if m.content == 'question 9' %}{{ raise_exception('no') }}\
                              {% endif %}<|open|>{{ m.content }}{% endfor %}";
    assert_eq!(plain_turn(tiny_with(refuses_the_sample)).rendered_messages, 401);
}

#[test]
fn a_long_history_that_comes_at_once_is_mostly_not_rendered() {
    let work = cost(tiny(), &[], &chat(1, 2000)[..3999]);
    assert!(work.rendered_messages < 1000, "{work:?}");
}

#[test]
fn a_history_far_over_the_budget_is_not_encoded_whole() {
    let (session, history) = (manager(1000, |settings| settings.summary_tokens = Some(0)).session(), chat(2, 5000));
    session.add(&history).unwrap();
    let before = Work::so_far().encoded_bytes;
    session.prompt().unwrap();
    assert!(Work::so_far().encoded_bytes - before < 20_000);
}
