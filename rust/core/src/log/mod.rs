//! The bytes of a log. `docs/log-format.md` describes them for other readers.
//!
//! A record is a MessagePack array that ends in a checksum. A settings record names the format of the records after
//! it, and each format has its own module of stored types. The rules that let the log evolve:
//!
//! - The module of a released format never changes what it reads. Records are written in the newest format only.
//! - A stored type refuses a field or an event that it does not know. If the checksum holds, such a record is not
//!   damaged but comes from a newer release, and the error says so.
//! - A setting is stored only if it is set. So a new one does not change the record of those who do not use it.
//! - A checkpoint only repeats the records, so one in another format is passed over.

mod format1;
mod format2;
mod format2_hosted;
mod stored;
#[cfg(test)]
mod tests;

use std::hash::{BuildHasher, RandomState};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{Error, Result};
use crate::message::MAX_DEPTH;
use crate::model::{Model, ModelSource};
use crate::settings::{Limits, Settings};
use crate::state::{Event, Request, State};
pub use format1::without_adapter_numbers;
use stored::{Stored, Written};

/// The format that this release writes.
pub const FORMAT: u8 = 2;
/// MessagePack's markers for an array of three items, for one of four, and for a 32-bit number.
const VERSIONED: u8 = 0x93;
const EVENTS: u8 = 0x94;
const U32: u8 = 0xce;
/// How a checkpoint in the log begins: as a record of events with no time or nonce, whose one event is "checkpoint".
const CHECKPOINT: &[u8] = b"\x94\0\0\x91\x81\xaacheckpoint";

/// When a record was made, and a random number by which its writer recognises it after a lost reply.
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    pub millis: i64,
    pub nonce: u64,
}

impl Stamp {
    pub fn now() -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        // The time is hashed too, because a forked child has its parent's random keys.
        Self { millis: now.as_millis() as i64, nonce: RandomState::new().hash_one(now) }
    }
}

pub enum Record {
    /// The settings change. The records that follow have this format.
    Settings {
        format: u8,
        hash: u64,
    },
    Events(Stamp, Vec<Event>),
    /// It only repeats the records before it.
    Checkpoint,
}

/// What a settings record holds.
#[derive(Serialize)]
pub struct StoredSettings {
    pub model: ModelSource,
    /// The model's [`Model::fingerprint`].
    pub fingerprint: u64,
    pub settings: Settings,
}

/// The settings of one manager, as the record that it writes.
pub struct SettingsRecord {
    pub bytes: Vec<u8>,
    pub hash: u64,
    /// The hashes of the records that earlier releases wrote for the same settings.
    earlier: Vec<u64>,
}

impl SettingsRecord {
    pub fn new(model: &Model, settings: &Settings) -> Result<Self> {
        let (source, fingerprint) = (ModelSource::clone(&model.source), model.fingerprint());
        let stored = StoredSettings { model: source, fingerprint, settings: settings.clone() };
        let bytes = seal(&(FORMAT, format2::Header::store(&stored)))?;
        let earlier = format1::Header::equivalents(&stored).map(|header| Ok(xxh3_64(&seal(&(1, header))?)));
        Ok(Self { hash: xxh3_64(&bytes), bytes, earlier: earlier.collect::<Result<_>>()? })
    }

    /// Whether a log whose settings record has this hash can go on in its present epoch.
    pub fn means_the_same_as(&self, hash: u64) -> bool {
        hash == self.hash || self.earlier.contains(&hash)
    }
}

/// A state that stands in for the first `position` records, the last of which served a request.
pub struct Checkpoint {
    pub position: usize,
    /// The checksum of the last of those records.
    pub checksum: Option<u32>,
    pub millis: i64,
    pub request: Request,
    /// How many records the log had with the request before that one.
    pub previous: Option<usize>,
    /// The hash of the settings record in force, and its place in the log.
    pub settings: u64,
    pub settings_at: usize,
    /// After how many more bytes of records a checkpoint is due in the log itself.
    pub due_in: usize,
    pub state: State,
}

impl Checkpoint {
    pub fn write(&self) -> Result<Vec<u8>> {
        seal(&(FORMAT, format2::Checkpoint::store(self)))
    }

    /// The checkpoint as a record of the log.
    pub fn as_record(&self) -> Result<Vec<u8>> {
        let mut record = [CHECKPOINT, &self.write()?].concat();
        record.extend(checksum(&record));
        Ok(record)
    }

    /// What `read` takes, if the record is a checkpoint.
    pub fn in_record(record: &[u8]) -> Option<&[u8]> {
        record.strip_prefix(CHECKPOINT)?.split_last_chunk::<5>().map(|(checkpoint, _)| checkpoint)
    }

    /// Returns nothing for a checkpoint that another release wrote in a form of its own.
    pub fn read(bytes: &[u8]) -> Result<Option<Self>> {
        let read = format_of(bytes).and_then(|format| match format {
            FORMAT => unseal::<(u8, format2::Checkpoint, IgnoredAny)>(bytes).map(|(_, stored, _)| Some(stored.load())),
            _ => unseal::<IgnoredAny>(bytes).map(|_| None),
        });
        if matches!(read, Err(Error::NewerLog(_))) { Ok(None) } else { read }
    }
}

pub fn events_record(stamp: Stamp, events: &[Event]) -> Result<Vec<u8>> {
    seal(&(stamp.millis, stamp.nonce, events.iter().map(format2::Event::store).collect::<Vec<_>>()))
}

/// Reads a record that follows settings of `format`. A record of the reader's `own` settings is not decoded again.
pub fn read(bytes: &[u8], format: u8, own: &SettingsRecord) -> Result<Record> {
    fn events<E: Stored<Working = Event> + DeserializeOwned>(bytes: &[u8]) -> Result<Record> {
        let (millis, nonce, events, IgnoredAny): (_, _, Vec<E>, _) = unseal(bytes)?;
        Ok(Record::Events(Stamp { millis, nonce }, events.load()))
    }
    if is_settings(bytes) {
        if bytes != own.bytes {
            settings(bytes)?;
        }
        return Ok(Record::Settings { format: format_of(bytes)?, hash: xxh3_64(bytes) });
    }
    match format {
        FORMAT if Checkpoint::in_record(bytes).is_some() => check(bytes).map(|()| Record::Checkpoint),
        1 => events::<format1::Event>(bytes),
        FORMAT => events::<format2::Event>(bytes),
        _ => Err(damaged("it comes before any settings")),
    }
}

/// The limits under which a request in a log of `format` was made, given today's for the same settings.
pub fn limits_in(format: u8, settings: &Settings, present: Limits) -> Limits {
    if format == 1 { format1::limits(settings, present) } else { present }
}

/// The settings in force at the end of `records`.
pub fn stored_settings(records: &[&[u8]]) -> Result<StoredSettings> {
    settings(records.iter().rfind(|record| is_settings(record)).ok_or_else(|| damaged("it has no settings"))?)
}

pub fn is_settings(record: &[u8]) -> bool {
    record.first() != Some(&EVENTS)
}

fn settings(bytes: &[u8]) -> Result<StoredSettings> {
    match format_of(bytes)? {
        1 => unseal::<(u8, format1::Header, IgnoredAny)>(bytes).map(|(_, header, _)| header.load()),
        _ => unseal::<(u8, format2::Header, IgnoredAny)>(bytes).map(|(_, header, _)| header.load()),
    }
}

/// The format of a settings record or a checkpoint. It is read before the checksum, which a later format may change.
fn format_of(bytes: &[u8]) -> Result<u8> {
    match *bytes {
        [VERSIONED, format @ 1..=FORMAT, ..] => Ok(format),
        [VERSIONED, format @ 1..0x80, ..] => {
            Err(Error::NewerLog(format!("it has format {format}, and this release reads up to format {FORMAT}")))
        }
        _ => Err(damaged("it does not have the form of a record")),
    }
}

fn damaged(cause: &str) -> Error {
    Error::Log(format!("a stored record is damaged: {cause}"))
}

pub fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(256);
    rmp_serde::encode::write_named(&mut bytes, value).map_err(|error| Error::Log(error.to_string()))?;
    Ok(bytes)
}

/// The checksum that a sealed record ends with.
pub fn checksum_in(record: &[u8]) -> Option<u32> {
    record.last_chunk().copied().map(u32::from_be_bytes)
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

fn check(bytes: &[u8]) -> Result<()> {
    let holds = bytes.split_last_chunk().is_some_and(|(body, sum)| checksum(body) == *sum);
    if holds { Ok(()) } else { Err(damaged("its checksum does not match")) }
}

fn unseal<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    check(bytes)?;
    let mut reader = rmp_serde::Deserializer::from_read_ref(bytes);
    reader.set_max_depth(MAX_DEPTH + 16);
    // The decoder's own message is left out, because it could quote conversation text.
    let unknown = |_| Error::NewerLog("it has an event or a setting that this release does not know".into());
    T::deserialize(&mut reader).map_err(unknown)
}
