//! Every prompt fits, is valid, extends its epoch and can be replayed, whatever the conversation and the settings.

use super::*;
use crate::context::Context;
use crate::engine::Engine;
use crate::message::call_id;
use crate::{SlotSpec, Strategy};

fn varied(seed: u64) -> Settings {
    let mut rng = Rng::with_seed(seed);
    let mut settings = Settings::with_budget(rng.usize(500..3000));
    settings.strategy = if rng.u8(..4) == 0 { Strategy::Window } else { Strategy::Layered };
    settings.system = rng.bool().then(|| "Help.".into());
    settings.max_rounds = (rng.u8(..4) == 0).then(|| rng.u32(1..6));
    settings.slots = vec![SlotSpec { name: "amount".into(), pattern: Some(r"\d{5}".into()), ..SlotSpec::default() }];
    if rng.bool() {
        let high = 0.3 + 0.7 * rng.f64();
        (settings.high_watermark, settings.low_watermark) = (Some(high), Some(high * (0.2 + 0.8 * rng.f64())));
    }
    settings
}

fn for_each_session(check: impl Fn(&ContextManager, &Session, &[Prompt])) {
    let hosted = Model::hosted("claude-sonnet-4-5").unwrap();
    for seed in 0..24 {
        let manager = ContextManager::new(if seed % 4 == 3 { hosted.clone() } else { tiny() }, varied(seed)).unwrap();
        let session = manager.session();
        let prompts = play(&session, &anything(seed, 30));
        assert!(prompts[prompts.len() - 1].epoch() > 0, "seed {seed} never compacts");
        check(&manager, &session, &prompts);
    }
}

#[test]
fn every_prompt_fits_the_budget_and_its_layers_add_up() {
    for_each_session(|manager, _, prompts| {
        for prompt in prompts {
            let layers = prompt.layers();
            assert!(prompt.tokens() <= manager.settings().budget);
            assert_eq!(layers.system + layers.slots + layers.summary + layers.turns + layers.notes, prompt.tokens());
        }
    });
}

#[test]
fn every_call_is_answered_at_once_and_every_result_answers_a_call() {
    for_each_session(|_, _, prompts| {
        for prompt in prompts {
            let mut waiting = Vec::new();
            for message in prompt.messages() {
                match message.answers() {
                    Some(id) => drop(waiting.remove(waiting.iter().position(|&open| open == id).unwrap())),
                    None => assert!(
                        std::mem::replace(&mut waiting, message.calls().iter().map(call_id).collect()).is_empty()
                    ),
                }
            }
            assert!(waiting.is_empty());
        }
    });
}

#[test]
fn a_prompt_extends_the_one_before_within_an_epoch_and_reports_what_they_share() {
    for_each_session(|_, _, prompts| {
        for [before, prompt] in prompts.array_windows() {
            assert!(prompt.epoch() > before.epoch() || prompt.messages().starts_with(before.messages()));
            if let (Ok(old), Ok(new)) = (before.token_ids(), prompt.token_ids()) {
                assert_eq!(prompt.reused(), old.iter().zip(new).take_while(|(a, b)| a == b).count());
            }
        }
    });
}

#[test]
fn the_ids_spell_the_text() {
    for_each_session(|_, _, prompts| {
        for prompt in prompts.iter().filter(|prompt| prompt.is_exact()) {
            let bytes = prompt.text().unwrap().replace("<|open|>", "o").replace("<|close|>", "c").len();
            assert_eq!((prompt.token_ids().unwrap().len(), prompt.tokens()), (bytes, bytes));
        }
    });
}

#[test]
fn every_request_is_rebuilt_from_the_log_alone() {
    let hosted = Model::hosted("claude-sonnet-4-5").unwrap();
    for_each_session(|manager, session, prompts| {
        let (records, model) =
            (session.records(0).unwrap(), if prompts[0].is_exact() { tiny() } else { hosted.clone() });
        let empty = Context::new(Engine::new(model, manager.settings().clone()).unwrap().into(), 0);
        for prompt in prompts.iter().step_by(3) {
            let upto: Vec<_> = records[..prompt.positions().0].iter().map(Vec::as_slice).collect();
            let rebuilt = empty.read(&upto).unwrap().prompt().unwrap().unwrap();
            assert_eq!((rebuilt.messages(), rebuilt.origins()), (prompt.messages(), prompt.origins()));
            assert_eq!((rebuilt.token_ids().ok(), rebuilt.layers()), (prompt.token_ids().ok(), prompt.layers()));
        }
    });
}

#[test]
fn a_restored_session_goes_on_exactly_as_the_original_does() {
    for_each_session(|manager, session, _| {
        let (restored, more) = (manager.restore(&session.records(0).unwrap()).unwrap(), chat(99, 12));
        for (theirs, ours) in play(&restored, &more).iter().zip(play(session, &more)) {
            assert_eq!(
                (theirs.messages(), theirs.reused(), theirs.epoch()),
                (ours.messages(), ours.reused(), ours.epoch())
            );
        }
    });
}
