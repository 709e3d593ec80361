//! Turns a log's sampled replies into sequences to train on.
//!
//! The log is replayed, so that each reply follows the very ids that the model saw, whatever has left the prompt since.

use std::sync::Arc;

use super::Context;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::log::{self, Record};
use crate::prompt::View;
use crate::state::{Event, Sampling};

/// A sequence to train on: prompts that extend one another, with the model's replies to them.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Sample {
    pub token_ids: Vec<u32>,
    /// Whether the model sampled each id, after exactly the ids before it.
    pub loss_mask: Vec<bool>,
    /// Nothing if no reply had any. Otherwise 0 outside the mask, and NaN for a reply that had none.
    pub logprobs: Option<Vec<f64>>,
}

impl Sample {
    fn add(&mut self, prompt: &[u32], ids: &[u32], logprobs: Option<&[f64]>) {
        if logprobs.is_some() && self.logprobs.is_none() {
            self.logprobs =
                Some(self.loss_mask.iter().map(|&is_sampled| if is_sampled { f64::NAN } else { 0.0 }).collect());
        }
        self.token_ids.extend(prompt[self.token_ids.len()..].iter().chain(ids));
        self.loss_mask.resize(prompt.len(), false);
        self.loss_mask.resize(self.token_ids.len(), true);
        if let Some(all) = &mut self.logprobs {
            all.resize(prompt.len(), 0.0);
            all.extend(logprobs.unwrap_or_default());
            all.resize(self.token_ids.len(), f64::NAN);
        }
    }
}

/// The samples of a whole log since its last reset. `other` gives the engine for a settings record that is not `own`'s.
pub fn samples(
    own: &Arc<Engine>,
    records: &[&[u8]],
    mut other: impl FnMut(&[u8]) -> Result<Arc<Engine>>,
) -> Result<Vec<Sample>> {
    let (mut context, mut samples) = (Context::new(own.clone(), 0), Vec::<Sample>::new());
    let (mut settings, mut engine, mut view) = (&[][..], None, None);
    for &record in records {
        let (stamp, events) = match log::read(record, context.format, &own.record)? {
            Record::Events(stamp, events) => (stamp, events),
            Record::Checkpoint => continue,
            Record::Settings { format, hash } => {
                (context.format, settings) = (format, record);
                engine = own.record.means_the_same_as(hash).then(|| own.clone());
                continue;
            }
        };
        for event in &events {
            if let Event::AddSampled(sampling) = event
                && let Sampling { sampled: Some(sampled), carried, logprobs, .. } = &**sampling
                && let Some(ids) = sampled.ids.get(*carried..).filter(|ids| !ids.is_empty())
            {
                let served =
                    context.previous.as_ref().ok_or_else(|| Error::Log("a stored reply has no prompt".into()))?;
                let engine = engine.insert(engine.clone().map_or_else(|| other(settings), Ok)?);
                let view = view.insert(Arc::new(served.view_by(engine, view.as_ref())?));
                let prompt = &View::sent(view).ids;
                if samples.last().is_none_or(|last| !prompt.starts_with(&last.token_ids)) {
                    samples.push(Sample::default());
                }
                samples.last_mut().into_iter().for_each(|last| last.add(prompt, ids, logprobs.as_deref()));
            } else if matches!(event, Event::Reset) {
                samples.clear();
            }
            context.apply(event, stamp)?;
        }
    }
    Ok(samples)
}
