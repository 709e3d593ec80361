//! Fits a history in the memory store, if it is the next request of a conversation whose state is cached.
//!
//! That is nearly every request, and it then needs nothing of the Python package. The search for any other history's
//! session is in `_session/fitting.py`, where it serves every store.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::context::Response;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::history::{History, POINTER};
use crate::log::Stamp;
use crate::memory::{Key, MemoryStore};
use crate::session::{LogPlace, Session};

pub struct Fitter {
    pub engine: Arc<Engine>,
    pub store: Arc<MemoryStore>,
    pub namespace: Box<[u8]>,
    pub ttl: Option<Duration>,
}

pub struct Fitted {
    pub response: Response,
    pub log_id: Arc<[u8]>,
    pub key: Arc<Key>,
    /// False if the caller still has to point the history's newest reply to the session.
    pub is_pointed_to: bool,
}

impl Fitter {
    /// Returns nothing, and changes nothing, if the history's session has to be searched for.
    pub fn fit(&self, user: &[u8], history: &History) -> Result<Option<Fitted>> {
        // The newest reply is new in this very request, so the pointer of the one before it leads to the session.
        let (Some(earlier), Some(newest)) = (history.reply(1)?, history.reply(0)?) else { return Ok(None) };
        let key = |name: &[u8], kind: &str| {
            let (namespace, kind) = (self.namespace.clone(), kind.as_bytes().into());
            Key { namespace, user: user.into(), session: name.into(), kind }
        };
        let found = {
            let mut store = self.store.at(Instant::now());
            let records = store.read(&key(earlier.as_bytes(), POINTER).into(), None, 0, None)?.records;
            history.session_in(&records).and_then(|(name, _)| store.cached(&key(name, "session")))
        };
        // Several managers may share a store.
        let Some((own, cached)) = found.filter(|(_, cached)| Arc::ptr_eq(cached.engine(), &self.engine)) else {
            return Ok(None);
        };
        let place = LogPlace { store: self.store.clone(), key: own.clone(), ttl: self.ttl };
        let (response, head) = match Session::in_store(cached, place, None).follow(history) {
            Err(Error::Diverged) => return Ok(None),
            result => result?,
        };
        let (pointer, id) = (key(newest.as_bytes(), POINTER).into(), Stamp::now().nonce.to_le_bytes());
        let record = history.pointer_to(&own.session);
        let is_pointed_to =
            self.store.at(Instant::now()).append(&pointer, &id, 0, &[&record], self.ttl, None) == Ok(true);
        Ok(Some(Fitted { response, log_id: head.log_id, key: own, is_pointed_to }))
    }
}
