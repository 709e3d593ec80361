//! Many conversations at once, on all cores, with no log.
//!
//! The threads live for one call. A pool would not survive a `fork`.

mod prefixes;
mod training;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use crate::context::{Context, Serving};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::log::Stamp;
use crate::message::{Message, Role};
use crate::state::Instructions;
use shared_vec::SharedVec;

/// A thread fetches at most this many conversations at a time, and fewer towards the end.
const SHARE: usize = 64;

pub struct Conversation {
    pub messages: Vec<Message>,
    pub instructions: Option<Arc<Instructions>>,
    /// The Unix time of each message in milliseconds, or nothing.
    pub times: Vec<i64>,
}

#[derive(Clone, Copy)]
pub struct BatchOptions {
    pub ids: bool,
    /// A request wherever a model would be called, and not just one at the end.
    pub every_turn: bool,
    /// Rows for training, which end with a reply and have a mask. It needs `ids`.
    pub masks: bool,
    pub threads: usize,
    pub clock: i64,
}

/// One item for each request, but for `ids` and `loss_mask`.
#[derive(Default)]
pub struct Batch {
    pub conversation: Vec<u32>,
    pub tokens: Vec<u32>,
    pub reused: Vec<u32>,
    pub epoch: Vec<u32>,
    /// A request's ids are those in two ranges of `ids`, which other requests may have too.
    pub ranges: Vec<[Range<usize>; 2]>,
    pub ids: Vec<u32>,
    /// For the ids of all requests end to end, whether the assistant wrote each. It is empty unless masks were asked for.
    pub loss_mask: Vec<bool>,
}

impl Batch {
    /// Adds the rows of one conversation.
    fn push(&mut self, number: usize, rows: Vec<Row>) {
        self.ranges.extend(prefixes::share(&rows.iter().map(|row| &*row.ids).collect::<Vec<_>>(), &mut self.ids));
        for row in rows {
            self.conversation.push(number as u32);
            self.tokens.push(row.tokens as u32);
            self.reused.push(row.reused as u32);
            self.epoch.push(row.epoch);
            self.loss_mask.extend(row.mask);
        }
    }
}

struct Row {
    tokens: usize,
    reused: usize,
    epoch: u32,
    ids: SharedVec<u32>,
    mask: Vec<bool>,
}

/// `fetch` gives some of the `len` conversations to the thread that will work on them, so that reading them overlaps
/// with the work of the others. On failure, returns the first conversation that failed with its error.
pub fn batch(
    engine: &Arc<Engine>,
    len: usize,
    fetch: impl Fn(Range<usize>) -> Vec<Result<Conversation>> + Sync,
    options: BatchOptions,
) -> Result<Batch, (usize, Error)> {
    let threads = options.threads.clamp(1, len.max(1));
    let end = |start: usize| start + (len - start).div_ceil(threads * 2).min(SHARE);
    let starts = std::iter::successors(Some(0), |&start| Some(end(start))).take_while(|&start| start < len);
    let mut shares: Vec<_> = starts.map(|start| (start, Ok(Batch::default()))).collect();
    let failed = AtomicUsize::new(usize::MAX);
    in_parallel(threads, shares.iter_mut(), |(start, share)| {
        if *start < failed.load(Ordering::Relaxed) {
            let mut conversations = (*start..).zip(fetch(*start..end(*start)));
            *share = conversations.try_fold(Batch::default(), |mut share, (number, conversation)| {
                let rows = conversation.and_then(|conversation| replay(engine, conversation, options));
                share.push(number, rows.map_err(|error| (number, error))?);
                Ok(share)
            });
            failed.fetch_min(if share.is_err() { *start } else { usize::MAX }, Ordering::Relaxed);
        }
    });
    Ok(gather(shares.into_iter().map(|(_, share)| share).collect::<Result<_, _>>()?, threads))
}

fn in_parallel<T>(threads: usize, jobs: impl Iterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    let jobs = Mutex::new(jobs);
    let drain = || std::iter::from_fn(|| jobs.lock().next()).for_each(&work);
    std::thread::scope(|scope| {
        // If the system has no thread to give, those that it gave do the work.
        (1..threads).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, drain)));
        drain();
    });
}

fn gather(shares: Vec<Batch>, threads: usize) -> Batch {
    let (mut all, mut total) = (Batch::default(), 0);
    for share in &shares {
        all.conversation.extend(&share.conversation);
        all.tokens.extend(&share.tokens);
        all.reused.extend(&share.reused);
        all.epoch.extend(&share.epoch);
        all.ranges.extend(share.ranges.iter().map(|both| both.clone().map(|own| total + own.start..total + own.end)));
        all.loss_mask.extend(&share.loss_mask);
        total += share.ids.len();
    }
    all.ids = vec![0; total];
    let mut rest = &mut all.ids[..];
    let places = shares.into_iter().map(|share| (rest.split_off_mut(..share.ids.len()), share.ids));
    in_parallel(threads, places, |(place, ids)| place.unwrap_or_default().copy_from_slice(&ids));
    all
}

fn replay(engine: &Arc<Engine>, conversation: Conversation, options: BatchOptions) -> Result<Vec<Row>> {
    let (mut draft, mut rows) = (Context::new(engine.clone(), options.clock).draft(Stamp::default()), Vec::new());
    conversation.instructions.iter().try_for_each(|own| draft.set_instructions(own))?;
    if options.masks {
        return training::rows(engine, draft, &conversation, options);
    }
    let mut messages = conversation.messages.into_iter().enumerate().peekable();
    let (mut awaits_reply, mut millis) = (false, None);
    loop {
        if let Some((place, message)) = messages.next() {
            awaits_reply = if message.role.is_system() { awaits_reply } else { message.role != Role::Assistant };
            millis = conversation.times.get(place).copied();
            draft.add(&[message]).map_err(|error| error.in_message(place))?;
        }
        let next = messages.peek().map(|(_, message)| message.role);
        let is_due = match options.every_turn {
            true => awaits_reply && next.is_none_or(|next| next == Role::Assistant),
            false => next.is_none(),
        };
        if is_due {
            let prompt = draft.serve(&Serving { millis, ..Serving::default() })?.prompt;
            let ids = if options.ids { prompt.shared_ids()?.clone() } else { SharedVec::default() };
            rows.push(Row {
                tokens: prompt.tokens(),
                reused: prompt.reused(),
                epoch: prompt.epoch(),
                ids,
                mask: Vec::new(),
            });
            draft.discard_events();
        }
        if next.is_none() {
            return Ok(rows);
        }
    }
}
