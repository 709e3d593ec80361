//! Guesses the tokens of messages from a sample of their text, where counting them all would cost too much.

use super::candidates::{BYTES_A_TOKEN, CALL_FRAME, MESSAGE_FRAME};
use crate::engine::Engine;
use crate::error::Result;
use crate::message::{Message, Role, call_arguments};
use crate::state::{Entry, State};

/// The size of a turn is judged by this many of the newest messages.
const LATEST: usize = 24;
/// How many stretches of text are counted for those, and for a whole history.
const TURN_STRETCHES: usize = 6;
const HISTORY_STRETCHES: usize = 24;
const STRETCH_BYTES: usize = 128;

/// The newest messages of the window, and how many turns they are.
fn latest(state: &State) -> Result<(&[Entry], usize)> {
    let window = state.history.since(state.start())?;
    let latest = &window[window.len().saturating_sub(LATEST)..];
    Ok((latest, latest.iter().filter(|entry| entry.message.role == Role::Assistant).count().max(1)))
}

/// The bytes of text that a turn has lately had.
pub fn turn_bytes(state: &State) -> Result<usize> {
    let (latest, turns) = latest(state)?;
    Ok(latest.iter().map(|entry| entry.text().len() + argument_bytes(&entry.message)).sum::<usize>() / turns)
}

/// About the tokens that a prompt has lately grown by from one request to the next.
pub fn typical_turn(engine: &Engine, state: &State) -> Result<usize> {
    let (latest, turns) = latest(state)?;
    let (tokens, bytes) = sample(engine, &latest.iter().map(Entry::text).collect::<Vec<_>>(), TURN_STRETCHES);
    let frames: usize = latest.iter().map(|entry| frame(&entry.message)).sum();
    Ok(turn_bytes(state)? * tokens / bytes + frames / turns)
}

/// About how many of the first `messages` fit into `room` tokens.
pub fn likely_to_fit(engine: &Engine, messages: &[Message], mut room: usize) -> usize {
    let texts: Vec<_> = messages.iter().map(Message::text).collect();
    let (tokens, bytes) = sample(engine, &texts, HISTORY_STRETCHES);
    let costs = messages.iter().zip(&texts).map(|(message, text)| {
        let reasoning = message.reasoning().map_or(0, |(_, reasoning)| reasoning.len());
        (text.len() + argument_bytes(message) + reasoning) * tokens / bytes + frame(message)
    });
    costs.take_while(|&cost| room.checked_sub(cost).inspect(|&rest| room = rest).is_some()).count()
}

/// The tokens and the bytes of an even sample of `texts`. Their ratio differs threefold between languages and tokenizers.
fn sample(engine: &Engine, texts: &[impl AsRef<str>], stretches: usize) -> (usize, usize) {
    let step = (texts.iter().map(|text| text.as_ref().len()).sum::<usize>() / stretches).max(STRETCH_BYTES);
    let (mut sample, mut next) = (String::new(), 0);
    for text in texts.iter().map(AsRef::as_ref) {
        while next < text.len() {
            sample += &text[text.floor_char_boundary(next)..text.floor_char_boundary(next + STRETCH_BYTES)];
            next += step;
        }
        next -= text.len();
    }
    if sample.is_empty() { (1, BYTES_A_TOKEN) } else { (engine.count(&sample), sample.len()) }
}

fn argument_bytes(message: &Message) -> usize {
    message.calls().iter().map(|call| call_arguments(call).len()).sum()
}

fn frame(message: &Message) -> usize {
    MESSAGE_FRAME + CALL_FRAME * message.calls().len()
}
