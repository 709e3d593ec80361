//! The store that keeps logs in this process's memory.
//!
//! It follows the same contract as the stores of the Python package: an append succeeds only at the end of the log
//! that the caller knows, and a log lives for some time after its last use. It is bounded, and at the bound it refuses
//! a write rather than drop a log that is in use. Each call first frees what has expired, so it needs no thread.

mod records;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use xxhash_rust::xxh3::Xxh3DefaultBuilder;

use crate::error::{Error, Result};
use crate::session::CachedState;
use records::Records;

/// What a log is charged beyond its own bytes.
const LOG_COST: usize = 600;

/// The name of a log. The parts are bytes, because Python's strings are not all valid Unicode.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Box<[u8]>,
    pub user: Box<[u8]>,
    pub session: Box<[u8]>,
    pub kind: Box<[u8]>,
}

impl Key {
    fn cost(&self) -> usize {
        LOG_COST + self.namespace.len() + self.user.len() + self.session.len() + self.kind.len()
    }
}

/// A log's records from position `start` to its end. Without an id there is no such log.
#[derive(Debug, Default, PartialEq)]
pub struct Tail {
    pub log_id: Option<Arc<[u8]>>,
    pub start: usize,
    pub records: Vec<Vec<u8>>,
    /// Stands for the records before `start`.
    pub checkpoint: Option<Vec<u8>>,
}

struct Log {
    id: Arc<[u8]>,
    /// The first record is the settings, which most logs share, so it is kept apart and only once.
    first: Arc<[u8]>,
    rest: Records,
    /// The bytes of `rest` before compression, and of the checkpoint.
    size: usize,
    /// With the number of records that it stands for.
    checkpoint: Option<(usize, Vec<u8>)>,
    expires: Option<Instant>,
    /// The time of this log's entry in the queue, which is never after `expires`.
    queued: Option<Instant>,
    /// The state that a manager has cached of it, so that `fit` finds that together with the log.
    cached: Weak<CachedState>,
}

impl Log {
    fn len(&self) -> usize {
        1 + self.rest.len()
    }

    /// The bytes that it alone is charged for.
    fn own_size(&self) -> usize {
        self.size - self.rest.shared_size()
    }

    fn read(&self, numbers: Range<usize>, mut take: impl FnMut(&[u8])) -> Result<()> {
        if numbers.contains(&0) {
            take(&self.first);
        }
        self.rest.read(numbers.start.saturating_sub(1)..numbers.end.saturating_sub(1), take)
    }

    fn records(&self, numbers: Range<usize>) -> Result<Vec<Vec<u8>>> {
        let mut records = Vec::new();
        self.read(numbers, |record| records.push(record.to_vec())).map(|()| records)
    }

    fn tail(&self, start: usize, checkpoint: Option<Vec<u8>>) -> Result<Tail> {
        Ok(Tail { log_id: Some(self.id.clone()), start, records: self.records(start..self.len())?, checkpoint })
    }

    /// A longer life leaves the queue alone: an entry that comes up too early is put back then.
    fn expire_at(&mut self, expires: Option<Instant>, key: &Arc<Key>, queue: &mut Queue) {
        self.expires = expires;
        if let Some(expires) = expires.filter(|&expires| self.queued.is_none_or(|queued| expires < queued)) {
            if let Some(queued) = self.queued.replace(expires) {
                queue.remove(&(queued, key.clone()));
            }
            queue.insert((expires, key.clone()));
        }
    }
}

type Queue = BTreeSet<(Instant, Arc<Key>)>;

#[derive(Default)]
struct Tables {
    logs: HashMap<Arc<Key>, Log>,
    /// Each distinct first record, with the number of logs that have it.
    firsts: HashMap<Arc<[u8]>, usize, Xxh3DefaultBuilder>,
    queue: Queue,
    used: usize,
}

pub struct MemoryStore {
    limit: usize,
    tables: Mutex<Tables>,
}

/// The store at one moment, for one call. It holds the store's lock.
pub struct Locked<'a> {
    tables: MutexGuard<'a, Tables>,
    limit: usize,
    now: Instant,
}

impl MemoryStore {
    /// `limit` is the most bytes that the logs may have, counted before compression.
    pub fn new(limit: usize) -> Self {
        Self { limit, tables: Mutex::default() }
    }

    pub fn at(&self, now: Instant) -> Locked<'_> {
        let mut tables = self.tables.lock();
        while tables.queue.first().is_some_and(|(due, _)| *due <= now) {
            let Tables { logs, queue, .. } = &mut *tables;
            let Some((_, key)) = queue.pop_first() else { break };
            match logs.get_mut(&key).filter(|log| log.expires.is_none_or(|expires| expires > now)) {
                Some(log) => {
                    log.queued = None;
                    log.expire_at(log.expires, &key, queue);
                }
                None => tables.remove(&key),
            }
        }
        Locked { tables, limit: self.limit, now }
    }
}

impl Tables {
    fn remove(&mut self, key: &Key) {
        let Some((key, log)) = self.logs.remove_entry(key) else { return };
        self.used -= key.cost() + log.own_size();
        if let Some(queued) = log.queued {
            self.queue.remove(&(queued, key));
        }
        match self.firsts.get_mut(&log.first) {
            Some(sharers @ 2..) => *sharers -= 1,
            _ => self.used -= self.firsts.remove(&log.first).map_or(0, |_| log.first.len()),
        }
        // A hash table gives no memory back by itself.
        if self.logs.len() < self.logs.capacity() / 8 {
            self.logs.shrink_to(self.logs.len() * 2);
            self.firsts.shrink_to(self.firsts.len() * 2);
        }
    }

    /// Makes a log of its first record alone.
    fn create(&mut self, key: &Arc<Key>, id: &[u8], first: &[u8]) {
        let known = self.firsts.get_key_value(first).map(|(first, _)| first.clone());
        self.used += key.cost() + if known.is_some() { 0 } else { first.len() };
        let first = known.unwrap_or_else(|| first.into());
        *self.firsts.entry(first.clone()).or_default() += 1;
        let rest = Records::default();
        let log = Log {
            id: id.into(),
            first,
            rest,
            size: 0,
            checkpoint: None,
            expires: None,
            queued: None,
            cached: Weak::new(),
        };
        self.logs.insert(key.clone(), log);
    }
}

impl Locked<'_> {
    /// Appends if the log has this id and exactly `position` records, or at position 0 if there is no log. Says whether
    /// that was so. Without records it only asks, and creates nothing.
    pub fn append(
        &mut self,
        key: &Arc<Key>,
        log_id: &[u8],
        position: usize,
        records: &[&[u8]],
        ttl: Option<Duration>,
        checkpoint: Option<&[u8]>,
    ) -> Result<bool> {
        let rest = match (position, records) {
            (0, _) if self.tables.logs.contains_key(key) => return Ok(false),
            (0, []) => return Ok(true),
            (0, [first, rest @ ..]) => {
                self.tables.create(key, log_id, first);
                rest
            }
            _ => records,
        };
        let Tables { logs, queue, used, .. } = &mut *self.tables;
        let Some(log) = logs.get_mut(key).filter(|log| *log.id == *log_id && log.len() == position.max(1)) else {
            return Ok(false);
        };
        let replaced = checkpoint.and(log.checkpoint.as_ref()).map_or(0, |(_, old)| old.len());
        let added = rest.iter().map(|record| Records::size_of(record)).chain(checkpoint.map(<[u8]>::len));
        let size = log.size - replaced + added.sum::<usize>();
        let needed = *used - log.size + size;
        if needed > self.limit {
            if position == 0 {
                self.tables.remove(key);
            }
            return Err(Error::MemoryFull { needed, limit: self.limit });
        }
        (*used, log.size) = (needed, size);
        rest.iter().for_each(|record| log.rest.push(record));
        if let Some(checkpoint) = checkpoint {
            log.checkpoint = Some((log.len(), checkpoint.to_vec()));
        }
        log.expire_at(ttl.and_then(|ttl| self.now.checked_add(ttl)), key, queue);
        Ok(true)
    }

    /// The records from `position`, if the log has this id and that many. Otherwise its checkpoint and the records after
    /// that, or all of them if it has no checkpoint. With a `ttl`, the log lives that long from now.
    pub fn read(&mut self, key: &Arc<Key>, id: Option<&[u8]>, position: usize, ttl: Option<Duration>) -> Result<Tail> {
        match self.renewed(key, ttl) {
            None => Ok(Tail::default()),
            Some(log) if id == Some(&log.id) && position <= log.len() => log.tail(position, None),
            Some(log) => log.checkpoint.clone().map_or_else(|| log.tail(0, None), |(at, it)| log.tail(at, Some(it))),
        }
    }

    /// Like `read`, but a caller that is not in step with the log gets all its records and never a checkpoint.
    pub fn since(&mut self, key: &Arc<Key>, id: &[u8], position: usize, ttl: Option<Duration>) -> Result<Tail> {
        let Some(log) = self.renewed(key, ttl) else { return Ok(Tail::default()) };
        log.tail(if *id == *log.id && position <= log.len() { position } else { 0 }, None)
    }

    /// The records with these numbers, as far as the log has them and if it has this id.
    pub fn read_range(&self, key: &Key, id: &[u8], numbers: Range<usize>) -> Result<Vec<Vec<u8>>> {
        self.tables.logs.get(key).filter(|log| *log.id == *id).map_or(Ok(Vec::new()), |log| log.records(numbers))
    }

    /// Makes a new log of the first `length` records of the one that has this id, if the last of them ends with `last`.
    /// Says whether it did.
    pub fn fork(
        &mut self,
        key: &Key,
        (id, length, last): (&[u8], usize, &[u8]),
        new_key: &Arc<Key>,
        new_id: &[u8],
        ttl: Option<Duration>,
    ) -> Result<bool> {
        let logs = &self.tables.logs;
        let is_known = |log: &&Log| *log.id == *id && (1..=log.len()).contains(&length);
        let Some(log) = logs.get(key).filter(is_known).filter(|_| !logs.contains_key(new_key)) else {
            return Ok(false);
        };
        let (first, (rest, size), mut ends_so) = (log.first.clone(), log.rest.first(length - 1)?, false);
        log.read(length - 1..length, |record| ends_so = record.ends_with(last))?;
        let added = size - rest.shared_size();
        if !ends_so || self.tables.used + new_key.cost() + added > self.limit {
            return Ok(false);
        }
        self.tables.create(new_key, new_id, &first);
        let Tables { logs, queue, used, .. } = &mut *self.tables;
        if let Some(log) = logs.get_mut(new_key) {
            (log.rest, log.size, *used) = (rest, size, *used + added);
            log.expire_at(ttl.and_then(|ttl| self.now.checked_add(ttl)), new_key, queue);
        }
        Ok(true)
    }

    /// Lets `cached` find this state of a log, for as long as both exist.
    pub(crate) fn note_cached(&mut self, key: &Key, cached: &Arc<CachedState>) {
        if let Some(log) = self.tables.logs.get_mut(key) {
            log.cached = Arc::downgrade(cached);
        }
    }

    pub(crate) fn cached(&self, key: &Key) -> Option<(Arc<Key>, Arc<CachedState>)> {
        let (key, log) = self.tables.logs.get_key_value(key)?;
        Some((key.clone(), log.cached.upgrade()?))
    }

    /// Deletes the log, provided that it has the id and the length that are given. Says whether it did.
    pub fn delete(&mut self, key: &Key, id: Option<&[u8]>, length: Option<usize>) -> bool {
        let agrees = |log: &Log| id.is_none_or(|id| *id == *log.id) && length.is_none_or(|length| length == log.len());
        let is_deleted = self.tables.logs.get(key).is_some_and(agrees);
        if is_deleted {
            self.tables.remove(key);
        }
        is_deleted
    }

    /// Puts a new log in the place of the one that has this id and length. Says whether there was one.
    pub fn replace(
        &mut self,
        key: &Arc<Key>,
        (id, length): (&[u8], usize),
        new_id: &[u8],
        records: &[&[u8]],
        ttl: Option<Duration>,
    ) -> Result<bool> {
        // Checked first, so that a full store cannot lose the old log and then refuse the new one.
        let freed = self.tables.logs.get(key).map_or(0, Log::own_size);
        let needed = self.tables.used - freed + records.iter().map(|record| Records::size_of(record)).sum::<usize>();
        if needed > self.limit {
            return Err(Error::MemoryFull { needed, limit: self.limit });
        }
        Ok(self.delete(key, Some(id), Some(length)) && self.append(key, new_id, 0, records, ttl, None)?)
    }

    /// The logs of a namespace or of one user in it, or only those of them that expire `within` some time.
    pub fn keys(&self, namespace: &[u8], user: Option<&[u8]>, within: Option<Duration>) -> Vec<Arc<Key>> {
        let limit = within.and_then(|within| self.now.checked_add(within));
        let is_due = |log: &Log| limit.is_none_or(|limit| log.expires.is_some_and(|expires| expires <= limit));
        let is_theirs = |key: &Key| *key.namespace == *namespace && user.is_none_or(|user| *user == *key.user);
        self.tables.logs.iter().filter(|(key, log)| is_theirs(key) && is_due(log)).map(|(key, _)| key.clone()).collect()
    }

    fn renewed(&mut self, key: &Arc<Key>, ttl: Option<Duration>) -> Option<&Log> {
        let Tables { logs, queue, .. } = &mut *self.tables;
        let log = logs.get_mut(key)?;
        if let Some(ttl) = ttl {
            log.expire_at(self.now.checked_add(ttl), key, queue);
        }
        Some(log)
    }
}
