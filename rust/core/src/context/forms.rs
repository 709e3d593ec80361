//! Lets each form of a prompt be made from the same form of the session's last one, at the cost of what is new.
//!
//! A session keeps one value for each form that has been asked for. A value says which prompt it was made from, so it is
//! never wrong, only more or less of a help. It is taken out while it is used, so nothing waits for it.

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;
use shared_vec::{SharedVec, common_prefix};

use super::{Draft, Prompt};
use crate::error::Result;
use crate::message::Message;
use crate::prompt::View;

/// A smaller prompt is written so quickly that keeping its forms would not be worth the memory.
const LEAST_TOKENS: usize = 4096;

#[derive(Default)]
pub(super) struct Forms(Mutex<Vec<Box<dyn Any + Send>>>);

/// The messages that a form was made from.
#[derive(Default)]
pub struct MessagesSoFar {
    messages: SharedVec<Message>,
    /// The state's count of rewrites. Messages that are equal under another may have their keys in another order.
    rewrites: u32,
}

/// The text that a form was made from.
#[derive(Default)]
pub struct TextSoFar(Option<Arc<View>>);

impl Forms {
    fn with<F: Default + Send + 'static, T, E>(
        &self,
        keeps: bool,
        update: impl FnOnce(&mut F) -> Result<T, E>,
    ) -> Result<T, E> {
        let taken = self.0.try_lock().and_then(|mut forms| {
            let place = forms.iter().position(|form| form.is::<F>())?;
            forms.swap_remove(place).downcast::<F>().ok()
        });
        let mut form = taken.unwrap_or_default();
        let result = update(&mut form)?;
        if let Some(mut forms) = self.0.try_lock().filter(|_| keeps)
            && !forms.iter().any(|form| form.is::<F>())
        {
            forms.push(form);
        }
        Ok(result)
    }
}

impl Draft {
    /// Like [`Prompt::with_form`], for a form of the session's history.
    pub fn with_form<F: Default + Send + 'static, T>(&self, update: impl FnOnce(&mut F) -> Result<T>) -> Result<T> {
        self.context.forms.with(true, update)
    }
}

#[doc(hidden)]
impl Prompt {
    pub fn keeps_forms(&self) -> bool {
        self.tokens() > LEAST_TOKENS
    }

    /// Lets `update` bring the session's value of this type up to this prompt. If it fails, the value is dropped.
    pub fn with_form<F: Default + Send + 'static, T, E>(
        &self,
        update: impl FnOnce(&mut F) -> Result<T, E>,
    ) -> Result<T, E> {
        self.served.forms.with(self.keeps_forms(), update)
    }

    /// How many of its first messages are those of `so_far`, which then stands for this prompt.
    pub fn messages_kept(&self, so_far: &mut MessagesSoFar) -> usize {
        let (messages, rewrites) = (self.sent_messages().clone(), self.view.rewrites);
        let kept = if rewrites == so_far.rewrites { common_prefix(&so_far.messages, &messages) } else { 0 };
        *so_far = MessagesSoFar { messages, rewrites };
        kept
    }

    /// How many characters to take from the end of `so_far`, and the UTF-8 to put there, to get this prompt's text.
    /// `so_far` then stands for this prompt.
    pub fn text_change(&self, so_far: &mut TextSoFar) -> Result<(usize, Vec<u8>)> {
        let (tokenizer, _) = self.served.engine.model.exact(false)?;
        Ok(match so_far.0.replace(self.view.clone()) {
            Some(earlier) => self.view.sent().change_from(earlier.sent(), tokenizer),
            None => (0, self.view.text().into_owned()),
        })
    }
}
