//! Everything that the core can refuse. No message quotes a conversation's text.

/// Why an operation was refused. The session is as it was before the call.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{what} need {needed} tokens but the budget is {budget}")]
    Budget { what: &'static str, needed: usize, budget: usize },
    #[error("{0}")]
    Message(String),
    #[error("{0}")]
    Model(String),
    #[error("the chat template failed: {0}")]
    Template(String),
    #[error("{0}")]
    Settings(String),
    #[error("{0}")]
    Slot(String),
    #[error("{0}")]
    Log(String),
    /// The session was opened from a checkpoint. Replay its whole log and try again.
    #[error("this needs the part of the log before the checkpoint")]
    NeedsHistory,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Names which of several messages was refused.
    pub fn in_message(self, place: usize) -> Self {
        match self {
            Self::Message(cause) => Self::Message(format!("message {place}: {cause}")),
            other => other,
        }
    }
}
