//! Any sampled ids, in each family of reply formats: nothing panics, and the next prompt begins with those ids.
//!
//! A reply is put together from parts of a well-formed one and from arbitrary bytes and ids.

#![no_main]

use std::sync::LazyLock;

use arbitrary::Arbitrary;
use ctxmode_core::internal::{Fields, Json};
use ctxmode_core::{Completion, ContextManager, Error, Message, ModelFiles, Session, Settings};
use ctxmode_fuzz::TINY_MODEL;
use libfuzzer_sys::fuzz_target;
use serde_json::json;

/// The tiny model's ids are the 256 bytes, and then the marks that open and close a message.
const CLOSE: u32 = 257;

const TEMPLATE: &str = "{% for m in messages %}<|open|>{{ m.role }}:\
    {% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content or '' }}\
    {% for call in m.tool_calls or [] %}{% set f = call.function %}CALL{% endfor %}<|close|>{% endfor %}\
    {% if add_generation_prompt %}<|open|>assistant:{% endif %}";

/// How a template writes a call, and an example. The grammar of these is learned.
const LEARNED: [(&str, &str); 4] = [
    (
        "<call>{{ f | tojson }}</call>",
        r#"<call>{"name": "find", "arguments": {"id": "A\n1", "n": [1, {"a": 2}]}}</call>"#,
    ),
    (
        "[CALL]{{ f.name }}[ID]{{ call.id }}[ARGS]{{ f.arguments | tojson }}",
        r#"[CALL]find[ID]abc123def[ARGS]{"n": -1e3}"#,
    ),
    (
        "<fn={{ f.name }}>{% for k, v in f.arguments | items %}<arg={{ k }}>{{ v }}</arg>{% endfor %}</fn>",
        "<fn=find><arg=id>A1</arg><arg=n>[1, True]</arg></fn>",
    ),
    (
        "<py>{{ f.name }}({% for k, v in f.arguments | items %}{{ k }}={{ v | tojson }}\
         {% if not loop.last %}, {% endif %}{% endfor %})</py>",
        r#"<py>find(id='it\'s \u4e2d', n=[None, {"a": 1.5}])</py>"#,
    ),
];

/// The field of calls in a `response_template`, and an example.
fn declared() -> [(Json, &'static str); 4] {
    let named = |content: &str, args: Json| {
        json!({"open_pattern": r"<x (?P<name>\w+)>", "close": "</x>", "repeats": true, "content": content,
            "content_args": args, "transform": {"function": {"name": "{name}", "arguments": "{content}"}}})
    };
    let tags = json!({"tag_pattern": r"(?P<key>\w+)=(?P<value>[^;]*);", "merge_duplicates": true});
    let list = json!({"open": "<x>", "close": "</x>", "content": "python-call-list"});
    [
        (
            named("json", json!({"unquoted_keys": true, "string_delims": [["<q>", "<q>"]]})),
            "<x find>{id:<q>A1<q>,n:[1]}</x>",
        ),
        (named("xml-inline", tags), "<x find>id=A1;n=1;n=2;</x>"),
        (named("kv-lines", json!({})), "<x find>id: A1\nn: [3.0]</x>"),
        (list, r#"<x>[find(id='it\'s "\ud83e\udd80"', n=[{'a': None}, -1e2]), a.b()]</x>"#),
    ]
}

/// A manager for each format, and the ids of a well-formed reply.
static FORMATS: LazyLock<Vec<(ContextManager, Vec<u32>)>> = LazyLock::new(|| {
    let learned = LEARNED.map(|(call, example)| (Some(TEMPLATE.replace("CALL", call)), None, example));
    let declared = declared().map(|(calls, example)| {
        let reasoning = json!({"open": "<think>", "close": "</think>"});
        let fields = json!({"reasoning_content": reasoning, "tool_calls": calls, "content": {"close": "<|close|>"}});
        (None, Some(json!({"start_anchor": "<|open|>assistant\n", "fields": fields})), example)
    });
    let format = |(template, declaration, call): (_, _, &str)| {
        let mut files = ModelFiles::read(TINY_MODEL).unwrap();
        files.response_template = declaration;
        let properties = json!({"id": {"type": "string"}, "n": {"type": ["array", "number"]}});
        let mut settings = Settings::with_budget(1 << 20);
        settings.tools = vec![json!({"function": {"name": "find", "parameters": {"properties": properties}}})];
        let manager = ContextManager::new(files.model("tiny", template, Fields::new()).unwrap(), settings).unwrap();
        let mut ids: Vec<_> = format!("<think>So.</think>好的。{call}").bytes().map(id_of).collect();
        ids.push(CLOSE);
        let reply = asked(&manager).add_sampled(&Completion { ids: &ids, ..Completion::default() }).unwrap();
        assert!(!reply.is_malformed && !reply.message.calls().is_empty(), "{call} is not read as a call");
        (manager, ids)
    };
    learned.into_iter().chain(declared).map(format).collect()
});

/// A byte-level vocabulary lists the printable bytes first.
fn id_of(byte: u8) -> u32 {
    let rank = |byte: u8| (!matches!(byte, 33..=126 | 161..=172 | 174..), byte);
    (0..=u8::MAX).filter(|&other| rank(other) < rank(byte)).count() as u32
}

fn asked(manager: &ContextManager) -> Session {
    let session = manager.session();
    session.add(&[Message::user("Find it.")]).and_then(|()| session.prompt()).unwrap();
    session
}

#[derive(Arbitrary, Debug)]
enum Piece {
    Part { start: u8, len: u8 },
    Bytes(Vec<u8>),
    Id(u16),
    Run(u8, u8),
}

fuzz_target!(|input: (u8, Vec<Piece>)| {
    let (manager, example) = &FORMATS[usize::from(input.0) % FORMATS.len()];
    let spell = |piece: &Piece| match piece {
        Piece::Part { start, len } => {
            example.iter().skip(usize::from(*start) % example.len()).take(usize::from(*len)).copied().collect()
        }
        Piece::Bytes(bytes) => bytes.iter().copied().map(id_of).collect(),
        Piece::Id(id) => vec![u32::from(*id) % (CLOSE + 2)],
        Piece::Run(byte, times) => vec![id_of(*byte); usize::from(*times)],
    };
    let (session, ids) = (asked(manager), input.1.iter().flat_map(spell).collect::<Vec<_>>());
    let before = session.prompt().unwrap();
    let reply = match session.add_sampled(&Completion { ids: &ids, ..Completion::default() }) {
        Ok(reply) => reply.message,
        Err(error) => {
            assert!(matches!(error, Error::Message(_)) && ids.contains(&(CLOSE + 1)), "{error:?}");
            return;
        }
    };
    let mut next: Vec<_> =
        reply.calls().iter().map(|call| Message::result(call["id"].as_str().unwrap(), "Ok.")).collect();
    next.push(Message::user("Thanks."));
    next.iter().for_each(|message| drop(session.add(std::slice::from_ref(message))));
    let after = session.prompt().unwrap();
    assert!(after.token_ids().unwrap().starts_with(&[before.token_ids().unwrap(), &ids].concat()));
    let rebuilt = manager.restore(&session.records(0).unwrap()).and_then(|session| session.prompt()).unwrap();
    assert_eq!(rebuilt.token_ids(), after.token_ids());
});
