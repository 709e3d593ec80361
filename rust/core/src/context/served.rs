//! A prompt that was served, and the account of what is in it and what is not.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashSet;
use serde::Serialize;
use shared_vec::SharedVec;

use super::forms::Forms;
use super::totals::LayerSizes;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::log::limits_in;
use crate::message::{Json, Message, Role};
use crate::prompt::{Origin, View, cap_of, longest_text, markers, mask_of};
use crate::settings::Limits;
use crate::slots::Change;
use crate::state::{Cause, Entry, Request, State};

/// A request as the log has it. Replaying a log passes many of these, so its view is built only if someone asks.
pub(super) struct Served {
    pub engine: Arc<Engine>,
    pub state: State,
    pub view: OnceLock<Arc<View>>,
    pub sizes: LayerSizes,
    /// The view's messages with the client's cache marks, if those have moved.
    pub marked: OnceLock<SharedVec<Message>>,
    pub forms: Arc<Forms>,
    pub request: Request,
    /// How many records the log had with this request, and with the one before it.
    pub position: usize,
    pub previous: Option<usize>,
    pub millis: i64,
    /// The cause of the compaction that this process made for it.
    pub compaction: Option<Cause>,
    /// The format of the log at this request.
    pub format: u8,
}

/// What to send to the model for one turn. It never changes, and a clone is cheap.
#[derive(Clone)]
pub struct Prompt {
    pub(super) served: Arc<Served>,
    pub(super) view: Arc<View>,
}

/// A prompt's tokens by layer. They add up to its count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Layers {
    pub system: usize,
    pub slots: usize,
    pub summary: usize,
    pub turns: usize,
    pub notes: usize,
}

/// How many messages of the history a prompt does not show whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Dropped {
    /// They have left the window. The memory or a note may quote some of them.
    pub evicted: usize,
    /// They are old results, and a line about each takes its place.
    pub masked: usize,
    /// They are shown in part: results that were shortened, and texts that lost their middle.
    pub cut: usize,
}

#[derive(Serialize)]
pub struct Account<'a> {
    limits: Limits,
    cause: &'static str,
    summary: String,
    slots: Vec<&'a Change>,
}

/// A message that the prompt lacks, in whole or in part.
#[derive(Serialize)]
pub struct Missing {
    index: usize,
    turn: u32,
    role: &'static str,
    reason: &'static str,
}

impl Served {
    /// `before` is the view of an earlier request of the same session, which this one may extend.
    pub fn prompt(self: &Arc<Self>, before: Option<&Arc<View>>) -> Result<Prompt> {
        let view = match self.view.get() {
            Some(view) => view,
            None => {
                let view = self.view_by(&self.engine, before)?;
                self.view.get_or_init(|| view.into())
            }
        };
        Ok(Prompt { served: self.clone(), view: view.clone() })
    }

    /// Builds its view. `engine` has the settings under which it was served.
    pub fn view_by(&self, engine: &Engine, before: Option<&Arc<View>>) -> Result<View> {
        let view = View::of(engine, &self.state, before)?;
        if self.request.continues { view.left_open(engine, &self.state) } else { Ok(view) }
    }
}

impl Prompt {
    /// The size of the whole request, which is never above the budget.
    pub fn tokens(&self) -> usize {
        self.served.request.tokens
    }

    /// False if `tokens` is an estimate: for a hosted model, or with media.
    pub fn is_exact(&self) -> bool {
        self.view.is_exact()
    }

    /// The leading tokens that it shares with the session's previous prompt.
    pub fn reused(&self) -> usize {
        self.served.request.reused
    }

    /// While this stays the same, each prompt's messages extend those of the one before.
    pub fn epoch(&self) -> u32 {
        self.served.state.epoch
    }

    pub fn messages(&self) -> &[Message] {
        self.sent_messages()
    }

    pub(super) fn sent_messages(&self) -> &SharedVec<Message> {
        let (state, view, cell) = (&self.served.state, &self.view, &self.served.marked);
        if !state.marks.have_moved {
            return &view.messages;
        }
        cell.get().unwrap_or_else(|| {
            let marked = |(shown, origin): (&Message, &Origin)| {
                let stored = origin.index().and_then(|index| Some((index, &state.entry(index).ok()?.message)));
                // A template might not write a list of parts as it wrote the string.
                stored.map_or_else(
                    || shown.clone(),
                    |(index, own)| state.marks.placed(index, own, shown, !view.has_text()),
                )
            };
            // Made outside the cell, so that a `fork` cannot leave it half filled for a child to wait on.
            let messages = view.messages.iter().zip(view.origins.iter()).map(marked).collect();
            cell.get_or_init(|| messages)
        })
    }

    /// The tool schemas that were counted, to send with `messages`.
    pub fn tools(&self) -> &[Json] {
        &self.view.preamble.tools
    }

    /// Where each of `messages` came from.
    ///
    /// ```
    /// # use ctxmode_core::{ContextManager, Message, Model, Part, Settings};
    /// let mut settings = Settings::default();
    /// settings.system = Some("Be brief.".into());
    /// let session = ContextManager::new(Model::hosted("gpt-4o")?, settings)?.session();
    /// session.add(&[Message::user("Hello")])?;
    ///
    /// let origins: Vec<_> = session.prompt()?.origins().iter().map(|origin| (origin.part, origin.index())).collect();
    /// assert_eq!(origins, [(Part::System, None), (Part::Turn, Some(0))]);
    /// # Ok::<(), ctxmode_core::Error>(())
    /// ```
    pub fn origins(&self) -> &[Origin] {
        &self.view.origins
    }

    /// The tokens that each of `messages` covers, with the template's framing of it.
    ///
    /// The tokens after the last range are the generation prompt. This renders the prompt once more, so keep the result.
    pub fn token_ranges(&self) -> Result<Vec<Range<usize>>> {
        self.view.token_ranges(&self.served.engine, self.served.state.clock)
    }

    /// What it does not show whole.
    pub fn dropped(&self) -> Dropped {
        let state = &self.served.state;
        let mut dropped = Dropped {
            evicted: state.start().saturating_sub(state.lead.len() + state.pinned.len()),
            ..Dropped::default()
        };
        for (index, entry) in state.present().into_iter().flatten() {
            match self.loss(index, entry) {
                Some("evicted") => dropped.evicted += 1,
                Some("masked") => dropped.masked += 1,
                Some(_) => dropped.cut += 1,
                None => {}
            }
        }
        dropped
    }

    /// The chat template's rendering, with the generation prompt. A hosted model has none.
    pub fn text(&self) -> Result<String> {
        String::from_utf8(self.rendered()?.text().into_owned()).map_err(|error| Error::Template(error.to_string()))
    }

    /// The ids of `text`. They are not copied. A hosted model has none.
    pub fn token_ids(&self) -> Result<&[u32]> {
        Ok(self.shared_ids()?)
    }

    /// The ids at which an engine should stop sampling the reply. A hosted model has none.
    pub fn stop_token_ids(&self) -> Result<&[u32]> {
        Ok(&self.served.engine.model.replies(!self.tools().is_empty())?.stop_ids)
    }

    pub(crate) fn shared_ids(&self) -> Result<&SharedVec<u32>> {
        Ok(&self.rendered()?.sent().ids)
    }

    pub(crate) fn view(&self) -> &Arc<View> {
        &self.view
    }

    fn rendered(&self) -> Result<&View> {
        self.served.engine.model.exact(false).map(|_| &*self.view)
    }
}

/// What the Python package needs for request ids, log records and snapshots.
#[doc(hidden)]
impl Prompt {
    /// The caller's own id for it.
    pub fn id(&self) -> Option<&str> {
        self.served.request.id.as_deref()
    }

    /// How many records the log had with this request, and with the one before it.
    pub fn positions(&self) -> (usize, Option<usize>) {
        (self.served.position, self.served.previous)
    }

    pub fn millis(&self) -> i64 {
        self.served.millis
    }

    /// The cause of the compaction that was made for this prompt, if one was.
    pub fn compaction(&self) -> Option<&'static str> {
        self.served.compaction.map(|cause| Cause::NAMES[cause as usize])
    }

    pub fn account(&self) -> Account<'_> {
        let state = &self.served.state;
        Account {
            limits: limits_in(self.served.format, &self.served.engine.settings, self.view.preamble.limits),
            cause: state.cause.describe(),
            summary: state.window.summary(),
            slots: state.slots.entries().collect(),
        }
    }

    /// The messages that it lacks in whole or in part. This needs none of the evicted ones at hand.
    pub fn missing(&self) -> Vec<Missing> {
        let (state, mut turn) = (&self.served.state, 0);
        let quoted =
            state.notes.iter().map(|note| &note.recalled).chain(state.extras.iter().map(|extra| &extra.recalled));
        let recalled: FxHashSet<_> = quoted.flatten().collect();
        let missing = state.roles.up_to(state.len()).enumerate().filter_map(|(index, role)| {
            turn += u32::from(role == Role::User);
            let loss = || state.entry(index).map_or(Some("evicted"), |entry| self.loss(index, entry));
            let reason = if recalled.contains(&index) { "recalled" } else { loss()? };
            Some(Missing { index, turn, role: role.name(), reason })
        });
        missing.collect()
    }

    fn loss(&self, index: usize, entry: &Entry) -> Option<&'static str> {
        let (state, window) = (&self.served.state, &self.served.state.window);
        Some(match () {
            () if index < state.lead.len() => return None,
            () if !state.shows(index, entry) => "evicted",
            () if mask_of(window, index, entry).is_some() => "masked",
            () if cap_of(window, index).is_some_and(|cap| markers::is_cut(longest_text(entry), cap)) => "cut",
            () if window.hidden_images(index) > 0 => "cut",
            () if entry.short.is_some() => "shortened",
            () => return None,
        })
    }
}
