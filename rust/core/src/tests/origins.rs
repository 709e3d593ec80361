//! A prompt knows where each message came from, and which tokens it covers.

use super::*;
use crate::Part;

#[test]
fn each_message_covers_exactly_its_own_frame() {
    for seed in 0..8 {
        let session = manager(2500, |settings| settings.system = Some("Help.".into())).session();
        for prompt in play(&session, &anything(seed, 12)).iter().step_by(4) {
            let (ids, ranges) = (prompt.token_ids().unwrap(), prompt.token_ranges().unwrap());
            // Each message of this model begins with the id of `<|open|>`, and so does the generation prompt.
            let opens: Vec<_> = (0..ids.len()).filter(|&place| ids[place] == 256).collect();
            assert_eq!(ranges, opens.array_windows().map(|&[start, end]| start..end).collect::<Vec<_>>());
        }
    }
}

#[test]
fn an_origin_leads_to_the_message_of_the_history() {
    let history = anything(3, 20);
    for prompt in play(&manager(100_000, |settings| settings.tool_result_tokens = Some(0)).session(), &history) {
        for (message, origin) in prompt.messages().iter().zip(prompt.origins()) {
            match origin.index() {
                Some(index) => assert_eq!(*message, history[index]),
                None => assert!(origin.part == Part::Filler && message.text().starts_with("[no result")),
            }
        }
    }
}

#[test]
fn a_template_without_markers_or_a_generation_prompt_is_divided_too() {
    let model = tiny_with(
        "{% for m in messages %}{% if m.role == 'user' %}[{{ m.content }}]{% else %}{{ m.content }};{% endif %}{% endfor %}",
    );
    let session = ContextManager::new(model, Settings::default()).unwrap().session();
    session.add(&[Message::user("ab"), Message::assistant("cde"), Message::user("f")]).unwrap();
    assert_eq!(session.prompt().unwrap().token_ranges().unwrap(), [0..4, 4..8, 8..11]);
}

#[test]
fn a_hosted_model_divides_its_estimate() {
    let session = ContextManager::new(Model::hosted("gpt-4o").unwrap(), Settings::default()).unwrap().session();
    session.add(&[Message::user("one"), Message::assistant("one two")]).unwrap();
    assert_eq!(session.prompt().unwrap().token_ranges().unwrap(), [3..8, 8..14]);
}
