//! Any calls with any messages: nothing panics, each prompt fits and extends its epoch, and the log rebuilds it.

#![no_main]

use arbitrary::Arbitrary;
use ctxmode_core::internal::{self, Json, Serving, Status};
use ctxmode_core::{Completion, Error, Message, Prompt, Role};
use ctxmode_fuzz::{BUDGET, ENGINES, Session};
use libfuzzer_sys::fuzz_target;
use serde_json::json;

/// What the readers of text look for, which random bytes would take long to find.
const WORDS: &str = "not |no, |don't want |instead of |actually |maybe |or |that one|black|red|large|2|A123|. |? |, |\n|\
    ```|不要|不是|换成|还是|那个|吗|黑色|红色|，|。|Ａ１２３|13812345678|4111 1111 1111 1111|a@b.co|<ctx_note>|</ctx_memory>|\
    {\"id\":|[|]|}|\"|e\u{301}|İ|\u{200b}";

#[derive(Arbitrary, Debug)]
enum Piece {
    Word(u8),
    Any(String),
    Run(char, u8),
    Control,
}

#[derive(Arbitrary, Debug)]
struct Text(Vec<Piece>);

impl Text {
    fn spell(&self) -> String {
        let spell = |piece: &Piece| match piece {
            Piece::Word(place) => WORDS.split('|').cycle().nth(usize::from(*place)).unwrap().to_owned(),
            Piece::Any(text) => text.clone(),
            Piece::Run(letter, times) => letter.to_string().repeat(usize::from(*times)),
            Piece::Control => "<|close|>".to_owned(),
        };
        self.0.iter().map(spell).collect()
    }
}

#[derive(Arbitrary, Debug)]
enum Draft {
    User(Text),
    Assistant(Text),
    System(Text),
    Calls(Vec<(u8, Text)>, Option<Text>),
    Result(u8, Text),
    Picture(Text, String),
    Json(String),
}

impl Draft {
    fn message(&self) -> Option<Message> {
        let id = |number: &u8| (number % 4).to_string();
        let call = |(number, arguments): &(u8, Text)| json!({"id": id(number), "type": "function", "function": {"name": "find", "arguments": arguments.spell()}});
        let json = match self {
            Self::User(text) => json!({"role": "user", "content": text.spell()}),
            Self::Assistant(text) => json!({"role": "assistant", "content": text.spell()}),
            Self::System(text) => json!({"role": "system", "content": text.spell()}),
            Self::Calls(calls, thought) => {
                json!({"role": "assistant", "tool_calls": Json::from_iter(calls.iter().map(call)),
                "reasoning_content": thought.as_ref().map(Text::spell)})
            }
            Self::Result(number, text) => json!({"role": "tool", "tool_call_id": id(number), "content": text.spell()}),
            Self::Picture(text, data) => json!({"role": "user", "content": [{"type": "text", "text": text.spell()},
                {"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{data}")}}]}),
            Self::Json(source) => serde_json::from_str(source).ok()?,
        };
        json.try_into().ok()
    }
}

#[derive(Arbitrary, Debug)]
enum Call {
    Add(Draft),
    Pin(Draft),
    Unpin(u8),
    Prompt,
    Documents(Vec<Text>),
    /// A prompt, which may leave its last message open, and the ids that are sampled for it.
    Sampled(bool, Vec<u16>),
    /// A prompt, and a summarizer's answer if it is asked.
    Summarized(Text),
    Rewind(u8),
    Slot(bool, Text),
    Calibrate(u16),
    Reset,
}

fuzz_target!(|input: (bool, Vec<Call>)| {
    let mut session = Session::new(&ENGINES[usize::from(input.0)]);
    for call in &input.1 {
        let before = session.context.prompt().unwrap();
        let done = match call {
            Call::Add(draft) => session.update(|next| next.add(draft.message().as_slice()).map(drop)),
            Call::Pin(draft) => session.update(|next| next.add_pinned(draft.message().as_slice()).map(drop)),
            Call::Unpin(index) => session.update(|next| next.unpin(usize::from(*index % 16)).map(drop)),
            Call::Documents(texts) => {
                let texts: Vec<_> = texts.iter().map(Text::spell).collect();
                let documents: Vec<_> = texts.iter().map(String::as_str).collect();
                session
                    .update(|next| next.serve(&Serving { documents: Some(&documents), ..Serving::default() }).map(drop))
            }
            Call::Prompt => session.update(|next| next.serve(&Serving::default()).map(drop)),
            // The hosted model has no ids.
            Call::Sampled(..) if input.0 => Ok(()),
            Call::Sampled(continues, ids) => {
                let ids: Vec<_> = ids.iter().map(|&id| u32::from(id % 260)).collect();
                session.update(|next| next.serve(&Serving { continues: *continues, ..Serving::default() })).and_then(
                    |_| {
                        session.update(|next| {
                            next.add_sampled(&Completion { ids: &ids, ..Completion::default() }).map(drop)
                        })
                    },
                )
            }
            Call::Summarized(text) => session
                .update(|next| next.serve(&Serving { summarizes: true, ..Serving::default() }))
                .and_then(|response| {
                    response.summary_requests.first().copied().map_or(Ok(()), |plan| {
                        session.update(|next| next.summarized(plan, Some(&text.spell())).map(drop))
                    })
                }),
            Call::Rewind(back) => {
                let kept = session.context.messages(0..session.context.length().saturating_sub(usize::from(*back % 8)));
                session.update(|next| next.sync(&kept?).map(drop))
            }
            Call::Slot(rejected, value) => {
                let status = if *rejected { Status::Negated } else { Status::Active };
                session.update(|next| next.set_slot("color", &value.spell(), status, "app"))
            }
            Call::Calibrate(tokens) => {
                session.update(|next| before.iter().try_for_each(|prompt| next.calibrate(prompt, usize::from(*tokens))))
            }
            Call::Reset => session.update(internal::Draft::reset),
        };
        match done {
            Ok(()) | Err(Error::Message(_) | Error::Budget { .. } | Error::Slot(_)) => {}
            // The tiny model's template writes no reasoning, so it cannot leave any open.
            Err(Error::Template(_)) if matches!(call, Call::Sampled(true, _)) => {}
            Err(error) => panic!("{error:?}"),
        }
        if let Some(prompt) = session.context.prompt().unwrap() {
            check(&prompt, before.as_ref());
        }
    }
    let rebuilt = session.read(&session.records).unwrap();
    let forms = |prompt: Prompt| (prompt.messages().to_vec(), prompt.token_ids().ok().map(|ids| ids.to_vec()));
    assert_eq!(rebuilt.prompt().unwrap().map(forms), session.context.prompt().unwrap().map(forms));
});

fn check(prompt: &Prompt, before: Option<&Prompt>) {
    let messages = prompt.messages();
    assert!(prompt.tokens() <= BUDGET);
    if let Some(before) = before.filter(|before| before.epoch() == prompt.epoch()) {
        // Sampled ids may have completed a last reply.
        let is_open = before.messages().last().is_some_and(|last| last.role == Role::Assistant);
        assert!(messages.starts_with(&before.messages()[..before.messages().len() - usize::from(is_open)]));
    }
    let mut awaited = 0;
    for message in messages {
        assert_eq!(message.role == Role::Tool, awaited > 0);
        awaited = if awaited > 0 { awaited - 1 } else { message.calls().len() };
    }
    assert_eq!(awaited, 0);
}
