//! What a session of the library does with threads, edits and refused calls.

use super::*;
use crate::Error;

#[test]
fn threads_that_share_a_session_lose_no_message() {
    let session = manager(100_000, |_| {}).session();
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let session = &session;
            scope.spawn(move || {
                for turn in 0..100 {
                    session
                        .add(&[Message::user(&format!("{thread} {turn:03}"))])
                        .and_then(|()| session.prompt())
                        .unwrap();
                }
            });
        }
    });
    let texts: Vec<_> = session.messages().unwrap().iter().map(|message| message.text().into_owned()).collect();
    for thread in 0..4 {
        let own = texts.iter().filter(|text| text.starts_with(&thread.to_string())).cloned();
        assert!(own.eq((0..100).map(|turn| format!("{thread} {turn:03}"))));
    }
}

#[test]
fn a_refused_message_takes_the_others_of_its_call_with_it() {
    let session = manager(1000, |_| {}).session();
    let refused = session.add(&[Message::user("Hello"), Message::result("unknown", "found")]);
    assert!(matches!(refused, Err(Error::Message(cause)) if cause.starts_with("message 1:")));
    assert!(session.messages().unwrap().is_empty() && session.records(0).unwrap().is_empty());
}

#[test]
fn syncing_any_edit_gives_that_history_and_no_text_of_the_other() {
    let (session, mut rng, mut history) = (manager(700, |_| {}).session(), Rng::with_seed(0), Vec::new());
    for step in 0..60 {
        let dropped = history.split_off(if rng.u8(..4) == 0 { rng.usize(..=history.len()) } else { history.len() });
        history.extend(chat(step, 2));
        session.sync(&history).unwrap();
        let text = session.prompt().unwrap().text().unwrap();
        assert_eq!(session.messages().unwrap(), history);
        assert!(dropped.iter().all(|message: &Message| !text.contains(&*message.text())));
    }
}

#[test]
fn an_unchanged_session_gives_the_same_prompt_and_writes_nothing() {
    let session = manager(1000, |_| {}).session();
    let last = play(&session, &chat(0, 3)[..5]).pop().unwrap();
    let length = session.records(0).unwrap().len();
    assert_eq!(session.prompt().unwrap().positions(), last.positions());
    assert_eq!((session.records(length).unwrap().len(), session.records(length - 1).unwrap().len()), (0, 1));
}

#[test]
fn settings_out_of_range_are_refused_by_name() {
    type Change = fn(&mut Settings);
    let changes: [(&str, Change); 4] = [
        ("budget", |settings| settings.budget = 0),
        ("high_watermark", |settings| settings.high_watermark = Some(f64::NAN)),
        ("low_watermark", |settings| (settings.high_watermark, settings.low_watermark) = (Some(0.5), Some(0.6))),
        ("max_rounds", |settings| settings.max_rounds = Some(0)),
    ];
    for (name, change) in changes {
        let mut settings = Settings::default();
        change(&mut settings);
        assert!(
            matches!(ContextManager::new(tiny(), settings), Err(Error::Settings(cause)) if cause.starts_with(name))
        );
    }
}

#[test]
fn a_folder_without_a_tokenizer_is_named() {
    assert!(matches!(Model::from_folder("src"), Err(Error::Model(cause)) if cause.contains("tokenizer.json")));
}
