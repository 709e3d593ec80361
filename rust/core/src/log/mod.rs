//! The bytes of a log: MessagePack arrays that end in a checksum. `docs/log-format.md` describes them.

mod event;
mod shelf;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{Error, Result};
use crate::message::MAX_DEPTH;
use crate::settings::Settings;
use crate::state::{Request, State};
pub use event::Event;
pub use shelf::Shelf;

const FORMAT: u8 = 1;
/// MessagePack's markers for an array of three items, for one of four, and for a 32-bit number.
const VERSIONED: u8 = 0x93;
const EVENTS: u8 = 0x94;
const U32: u8 = 0xce;

/// When a record was made, and a random number by which its writer knows it after a lost reply.
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    pub millis: i64,
    pub nonce: u64,
}

pub enum Record {
    Settings,
    Events(Stamp, Vec<Event>),
}

#[derive(Serialize, Deserialize)]
struct Header<S> {
    fingerprint: u64,
    settings: S,
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::Log(format!("a stored record is damaged: {cause}"))
}

pub fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(256);
    rmp_serde::encode::write_named(&mut bytes, value).map_err(|error| Error::Log(error.to_string()))?;
    Ok(bytes)
}

fn checksum(bytes: &[u8]) -> [u8; 5] {
    let [.., a, b, c, d] = xxh3_64(bytes).to_be_bytes();
    [U32, a, b, c, d]
}

/// Packs a tuple with the checksum as one more item.
fn seal(items: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = pack(items)?;
    bytes[0] += 1;
    bytes.extend(checksum(&bytes));
    Ok(bytes)
}

fn unseal<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    if let [VERSIONED, format @ ..0x80, ..] = *bytes
        && format > FORMAT
    {
        return Err(Error::Log(format!(
            "the log has format {format}, and this ctxmode reads up to {FORMAT}: upgrade it"
        )));
    }
    if bytes.split_last_chunk().is_none_or(|(body, sum)| checksum(body) != *sum) {
        return Err(damaged("its checksum does not match"));
    }
    let mut reader = rmp_serde::Deserializer::from_read_ref(bytes);
    reader.set_max_depth(MAX_DEPTH + 16);
    // The decoder's own message could quote conversation text.
    T::deserialize(&mut reader).map_err(|_| damaged("it does not have the form of a record"))
}

pub fn settings_record(settings: &Settings, fingerprint: u64) -> Result<Vec<u8>> {
    seal(&(FORMAT, Header { fingerprint, settings }))
}

pub fn events_record(stamp: Stamp, events: &[Event]) -> Result<Vec<u8>> {
    seal(&(stamp.millis, stamp.nonce, events))
}

pub fn read(bytes: &[u8]) -> Result<Record> {
    if bytes.first() == Some(&EVENTS) {
        let (millis, nonce, events, IgnoredAny) = unseal(bytes)?;
        return Ok(Record::Events(Stamp { millis, nonce }, events));
    }
    unseal::<(u8, Header<IgnoredAny>, IgnoredAny)>(bytes).map(|_| Record::Settings)
}

/// The settings in force at the end of `records`, and the fingerprint of their model.
pub fn stored_settings(records: &[&[u8]]) -> Result<(Settings, u64)> {
    let record = records.iter().rfind(|record| record.first() != Some(&EVENTS));
    let (_, header, IgnoredAny): (u8, Header<Settings>, _) =
        unseal(record.ok_or_else(|| damaged("it has no settings"))?)?;
    Ok((header.settings, header.fingerprint))
}

/// A state that stands in for the first `position` records, the last of which served a request.
#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    pub position: usize,
    pub millis: i64,
    pub request: Request,
    /// A hash of the settings record in force.
    pub settings: u64,
    pub state: State,
}

impl Checkpoint {
    pub fn write(&self) -> Result<Vec<u8>> {
        seal(&(FORMAT, self))
    }

    pub fn read(bytes: &[u8]) -> Result<Self> {
        unseal::<(u8, Self, IgnoredAny)>(bytes).map(|(_, checkpoint, _)| checkpoint)
    }
}
