//! A model with settings, and everything that sessions share because of them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{Error, Result};
use crate::extract::Extractor;
use crate::filters::Redactor;
use crate::log;
use crate::message::Message;
use crate::model::Model;
use crate::prompt::Fixed;
use crate::settings::Settings;
use crate::slots::{Rule, Rules, full_key};
use crate::state::{Layer, State};

/// How many fixed layers other than that of the settings are remembered.
const OTHER_LAYERS: usize = 64;

pub struct Engine {
    pub(crate) model: Arc<Model>,
    pub(crate) settings: Settings,
    pub(crate) rules: Rules,
    pub(crate) extractor: Extractor,
    pub(crate) redactor: Redactor,
    /// The settings as a log stores them.
    record: Vec<u8>,
    pub(crate) record_hash: u64,
    usual: Arc<Fixed>,
    others: Mutex<HashMap<Vec<u8>, Arc<Fixed>>>,
}

impl Engine {
    pub fn new(model: Arc<Model>, settings: Settings) -> Result<Self> {
        let record = log::settings_record(&settings, model.fingerprint())?;
        Ok(Self {
            rules: Rules::new(&settings.rules).map_err(Error::Settings)?,
            extractor: Extractor::new(&settings.slots).map_err(Error::Settings)?,
            redactor: Redactor::new(&settings.redact, &settings.redact_patterns).map_err(Error::Settings)?,
            record_hash: xxh3_64(&record),
            record,
            usual: Fixed::new(&model, &settings, &Layer::default(), &[])?.into(),
            others: Mutex::default(),
            model,
            settings,
        })
    }

    /// The record that opens every log written under these settings.
    pub fn record(&self) -> &[u8] {
        &self.record
    }

    /// The rule that decides a slot's key.
    pub fn rule(&self, key: &str) -> Result<&Rule> {
        Ok(self.rules.decide(&full_key(key).map_err(Error::Slot)?))
    }

    pub(crate) fn fixed(&self, state: &State) -> Result<Arc<Fixed>> {
        if *state.layer == Layer::default() && state.lead.is_empty() {
            return Ok(self.usual.clone());
        }
        let lead: Vec<Message> = state.lead.iter().map(|entry| entry.message.clone()).collect();
        let key = log::pack(&(&state.layer, &lead))?;
        // Never waits: a lock that another thread held at a `fork` would stay locked in the child.
        if let Some(known) = self.others.try_lock().and_then(|others| others.get(&key).cloned()) {
            return Ok(known);
        }
        let fixed = Arc::new(Fixed::new(&self.model, &self.settings, &state.layer, &lead)?);
        if let Some(mut others) = self.others.try_lock() {
            if others.len() >= OTHER_LAYERS {
                others.clear();
            }
            others.insert(key, fixed.clone());
        }
        Ok(fixed)
    }

    pub(crate) fn count(&self, text: &str) -> usize {
        if text.is_empty() { 0 } else { self.model.count(text) }
    }

    /// The tokens in `text`, or just some number above `most` if there are far more.
    pub(crate) fn count_up_to(&self, text: &str, most: usize) -> usize {
        let head = &text[..text.floor_char_boundary(most.saturating_mul(8))];
        let tokens = self.count(head);
        if tokens > most || head.len() == text.len() { tokens } else { self.count(text) }
    }

    pub(crate) fn exceeds(&self, text: &str, limit: usize) -> bool {
        text.len() > limit && self.count_up_to(text, limit) > limit
    }

    pub(crate) fn defused<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.settings.defuse { self.model.defuser.text(text) } else { text.into() }
    }

    pub(crate) fn strips_reasoning(&self) -> bool {
        self.settings.strip_reasoning.unwrap_or_else(|| self.model.signs_reasoning())
    }
}
