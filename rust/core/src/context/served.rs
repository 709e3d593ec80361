//! A prompt that was served, and the account of what is in it and what is not.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use serde::Serialize;

use super::tally::Counted;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::message::{Json, Message};
use crate::prompt::{View, blocks, is_masked, longest_text};
use crate::settings::Limits;
use crate::slots::Change;
use crate::state::{Entry, Request, State};
use crate::tape::Tape;

pub struct Prompt {
    pub(super) engine: Arc<Engine>,
    pub(super) state: State,
    /// A prompt that was read from the log is built only if someone looks at it.
    pub(super) view: OnceLock<Arc<View>>,
    pub(super) counted: Counted,
    pub(super) request: Request,
    /// How many records the log had with it, and with the prompt before it.
    pub position: usize,
    pub previous: Option<usize>,
    pub millis: i64,
}

/// A prompt's tokens by layer. They add up to its count.
#[derive(Serialize)]
pub struct Layers {
    pub(super) system: usize,
    pub(super) slots: usize,
    pub(super) summary: usize,
    pub(super) turns: usize,
    pub(super) notes: usize,
}

#[derive(Serialize)]
pub struct Account<'a> {
    limits: Limits,
    cause: &'static str,
    summary: &'a str,
    slots: Vec<&'a Change>,
    missing: Vec<Missing>,
}

/// A message that the prompt lacks, in whole or in part.
#[derive(Serialize)]
struct Missing {
    index: usize,
    turn: u32,
    role: &'static str,
    reason: &'static str,
}

impl Prompt {
    pub(super) fn view_from(&self, before: Option<&View>) -> Result<&Arc<View>> {
        if let Some(view) = self.view.get() {
            return Ok(view);
        }
        let view = View::of(&self.engine, &self.state, before)?;
        Ok(self.view.get_or_init(|| view.into()))
    }

    pub(super) fn view(&self) -> Result<&Arc<View>> {
        self.view_from(None)
    }

    pub fn tokens(&self) -> usize {
        self.request.tokens
    }

    pub fn reused(&self) -> usize {
        self.request.reused
    }

    pub fn epoch(&self) -> u32 {
        self.state.epoch
    }

    /// The caller's own id for it.
    pub fn id(&self) -> Option<&str> {
        self.request.id.as_deref()
    }

    pub fn is_exact(&self) -> Result<bool> {
        Ok(self.view()?.is_exact())
    }

    pub fn messages(&self) -> Result<&[Message]> {
        Ok(&self.view()?.messages)
    }

    pub fn tools(&self) -> Result<&[Json]> {
        Ok(&self.view()?.fixed.tools)
    }

    /// The rendered text, in UTF-8.
    pub fn text(&self) -> Result<Cow<'_, [u8]>> {
        Ok(self.rendered()?.text())
    }

    pub fn ids(&self) -> Result<&Tape<u32>> {
        Ok(&self.rendered()?.encoded.ids)
    }

    fn rendered(&self) -> Result<&View> {
        Some(&**self.view()?).filter(|view| view.has_text()).ok_or_else(|| {
            let model = &self.engine.settings.model;
            Error::Model(format!("{model} is hosted and its prompt format is not public, so a prompt has messages but no text or token ids, and a batch needs ids=False"))
        })
    }

    pub fn account(&self) -> Result<Account<'_>> {
        let state = &self.state;
        let missing = state.history.since(0)?.iter().enumerate().filter_map(|(index, entry)| {
            Some(Missing {
                index,
                turn: entry.turn,
                role: entry.message.role.name(),
                reason: self.reason(index, entry)?,
            })
        });
        Ok(Account {
            limits: self.view()?.fixed.limits,
            cause: state.cause.describe(),
            summary: &state.window.summary,
            slots: state.slots.entries().collect(),
            missing: missing.collect(),
        })
    }

    fn reason(&self, index: usize, entry: &Entry) -> Option<&'static str> {
        let (state, window) = (&self.state, &self.state.window);
        let is_cut = |cap| index < window.kept && blocks::is_cut(longest_text(entry), cap);
        Some(match () {
            () if index < state.lead.len() => return None,
            () if state.notes.iter().any(|note| note.recalled.contains(&index)) => "recalled",
            () if !state.shows(index, entry) => "evicted",
            () if index < window.masked && is_masked(entry) => "masked",
            () if window.cap.is_some_and(is_cut) => "cut",
            () if entry.short.is_some() => "shortened",
            () => return None,
        })
    }
}
