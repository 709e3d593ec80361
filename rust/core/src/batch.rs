//! Many conversations at once, on all cores, with no log.
//!
//! The threads live for one call. A pool would not survive a `fork`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::context::{Context, Serving};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::log::Stamp;
use crate::message::{Message, Role};
use crate::state::Layer;

pub struct Conversation {
    pub messages: Vec<Message>,
    pub layer: Option<Arc<Layer>>,
}

#[derive(Clone, Copy)]
pub struct BatchOptions {
    pub ids: bool,
    /// A request wherever a model would be called, and not just one at the end.
    pub every_turn: bool,
    pub threads: usize,
    pub clock: i64,
}

/// One item for each request, but for `ids`, which has those of all requests end to end.
#[derive(Default)]
pub struct Batch {
    pub conversation: Vec<u32>,
    pub tokens: Vec<u32>,
    pub reused: Vec<u32>,
    pub epoch: Vec<u32>,
    pub ids: Vec<u32>,
    /// Where each request's ids start, and where the last end.
    pub offsets: Vec<i64>,
}

/// On failure, returns the first conversation that failed with its error.
pub fn batch(
    engine: &Arc<Engine>,
    conversations: Vec<Conversation>,
    options: BatchOptions,
) -> Result<Batch, (usize, Error)> {
    let mut results: Vec<Result<Batch>> = conversations.iter().map(|_| Ok(Batch::default())).collect();
    let helpers = options.threads.min(conversations.len()).saturating_sub(1);
    let (queue, failed) = (Mutex::new(conversations.into_iter().zip(&mut results)), AtomicBool::new(false));
    let work = || {
        let take = || queue.lock().next();
        while !failed.load(Ordering::Relaxed)
            && let Some((conversation, result)) = take()
        {
            *result = replay(engine, conversation, options);
            failed.fetch_or(result.is_err(), Ordering::Relaxed);
        }
    };
    std::thread::scope(|scope| {
        // If the system has no thread to give, those that it gave do the work.
        (0..helpers).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, work)));
        work();
    });

    let mut all = Batch { offsets: vec![0], ..Batch::default() };
    all.ids.reserve_exact(results.iter().flatten().map(|one| one.ids.len()).sum());
    for (number, result) in results.into_iter().enumerate() {
        let one = result.map_err(|error| (number, error))?;
        all.conversation.extend(one.tokens.iter().map(|_| number as u32));
        all.tokens.extend(one.tokens);
        all.reused.extend(one.reused);
        all.epoch.extend(one.epoch);
        all.offsets.extend(one.offsets.iter().map(|end| all.ids.len() as i64 + end));
        all.ids.extend(one.ids);
    }
    Ok(all)
}

fn replay(engine: &Arc<Engine>, conversation: Conversation, options: BatchOptions) -> Result<Batch> {
    let mut draft = Context::new(engine.clone(), options.clock).draft(Stamp::default());
    conversation.layer.iter().try_for_each(|layer| draft.set_layer(layer))?;
    let mut out = Batch::default();
    let mut messages = conversation.messages.into_iter().enumerate().peekable();
    loop {
        let mut role = None;
        if let Some((place, message)) = messages.next() {
            role = Some(message.role);
            draft.add(vec![message]).map_err(|error| error.in_message(place))?;
        }
        let next = messages.peek().map(|(_, message)| message.role);
        let is_due = match options.every_turn {
            true => matches!(role, Some(Role::User | Role::Tool)) && next.is_none_or(|next| next == Role::Assistant),
            false => next.is_none(),
        };
        if is_due {
            let (prompt, _) = draft.serve(&Serving::default())?;
            out.tokens.push(prompt.tokens() as u32);
            out.reused.push(prompt.reused() as u32);
            out.epoch.push(prompt.epoch());
            if options.ids {
                out.ids.extend(prompt.ids()?);
                out.offsets.push(out.ids.len() as i64);
            }
            draft.discard_events();
        }
        if next.is_none() {
            return Ok(out);
        }
    }
}
