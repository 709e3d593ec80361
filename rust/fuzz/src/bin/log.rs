//! A real log and its checkpoint with any damage, sealed again so that it passes the checksum: nothing panics.

#![no_main]

use std::sync::LazyLock;

use arbitrary::Arbitrary;
use ctxmode_core::internal::{Context, Serving, Status, stored_settings};
use ctxmode_core::{Message, Result};
use ctxmode_fuzz::{ENGINES, Session};
use libfuzzer_sys::fuzz_target;
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

/// The bytes of a checksum, after its marker.
const SUM: usize = 4;
/// Every kind of event is among this many first records.
const RECORDS: usize = 48;

static PLAYED: LazyLock<Session> = LazyLock::new(|| {
    let mut session = Session::new(&ENGINES[0]);
    for turn in 0..40 {
        play(&mut session, turn).unwrap();
    }
    session
});

fn play(session: &mut Session, turn: usize) -> Result<()> {
    let question = Message::user(&format!("Not black, 要红色. Where is order A10{}?", turn % 4));
    let call =
        json!({"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "find", "arguments": "{}"}}]});
    session.update(|draft| draft.add(&[question]))?;
    let plan = session
        .update(|draft| draft.serve(&Serving { summarizes: true, ..Serving::default() }))?
        .summary_requests
        .pop();
    plan.map(|plan| session.update(|draft| draft.summarized(plan, Some("An order is late.")))).transpose()?;
    session.update(|draft| draft.add(&[call.try_into()?, Message::result("1", &"late ".repeat(turn % 3 * 20))]))?;
    if turn % 5 == 4 {
        let kept = session.context.messages(0..session.context.length().saturating_sub(2))?;
        session.update(|draft| draft.sync(&kept))?;
    }
    session.update(|draft| draft.set_slot("task.step", &turn.to_string(), Status::Active, "app"))
}

#[derive(Arbitrary, Debug)]
enum Damage {
    /// Replaces some bytes of a record.
    Splice {
        record: u8,
        at: u16,
        removed: u8,
        added: Vec<u8>,
    },
    Set {
        record: u8,
        at: u16,
        byte: u8,
    },
    Copy {
        record: u8,
        to: u8,
    },
    Remove {
        record: u8,
    },
}

impl Damage {
    fn apply(&self, records: &mut Vec<Vec<u8>>) {
        let len = records.len();
        let place = |record: &u8| usize::from(*record) % len;
        match self {
            Self::Splice { record, at, removed, added } => splice(&mut records[place(record)], *at, *removed, added),
            Self::Set { record, at, byte } => splice(&mut records[place(record)], *at, 1, &[*byte]),
            Self::Copy { record, to } => records.insert(place(to), records[place(record)].clone()),
            Self::Remove { record } if len > 1 => drop(records.remove(place(record))),
            Self::Remove { .. } => {}
        }
    }
}

fn splice(record: &mut Vec<u8>, at: u16, removed: u8, added: &[u8]) {
    let marker = record[record.len() - SUM - 1];
    record.truncate(record.len() - SUM - 1);
    let at = usize::from(at) % (record.len() + 1);
    record.splice(at..record.len().min(at + usize::from(removed)), added.iter().copied());
    let sum = xxh3_64(record) as u32;
    record.push(marker);
    record.extend(sum.to_be_bytes());
}

fuzz_target!(|input: (Option<u8>, Vec<Damage>)| {
    let (len, damages) = input;
    let mut records = match len {
        Some(len) => PLAYED.records[..=usize::from(len) % RECORDS].to_vec(),
        None => vec![PLAYED.checkpoint.clone().unwrap()],
    };
    damages.iter().for_each(|damage| damage.apply(&mut records));
    drop(stored_settings(&[&records[0]]));
    let read = if len.is_some() {
        PLAYED.read(&records).map(Some)
    } else {
        Context::from_checkpoint(ENGINES[0].clone(), &records[0])
    };
    let mut session = Session::new(&ENGINES[0]);
    let Ok(Some(context)) = read else { return };
    session.context = context;
    for turn in 3..5 {
        look(&session.context);
        drop(play(&mut session, turn));
    }
});

fn look(context: &Context) {
    if let Ok(Some(prompt)) = context.prompt() {
        drop((prompt.token_ranges(), prompt.account(), prompt.layers()));
        // A checkpoint may claim billions of evicted messages, and this lists each one.
        drop((context.length() < 1 << 16).then(|| prompt.missing()));
    }
    context.count_commit();
    drop((context.slot_history("color"), context.result_page("result-2", 3)));
}
