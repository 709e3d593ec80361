//! Where each message of a prompt came from.

/// The part of a prompt that a message belongs to. The parts stand in the order of how long they last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// The system prompt, which never changes.
    System,
    /// A message that stays word for word although its neighbours have left.
    Pinned,
    /// The memory of what has left, where it has a message of its own. Mostly it is a part of a user's message.
    Memory,
    /// A recent turn.
    Turn,
    /// A turn or a tool result that nobody gave, and that the template or the provider demands.
    Filler,
}

/// Where one message of a prompt came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub part: Part,
    index: Option<u32>,
}

impl Origin {
    pub(crate) fn written(part: Part) -> Self {
        Self { part, index: None }
    }

    pub(crate) fn history(part: Part, index: usize) -> Self {
        Self { part, index: u32::try_from(index).ok() }
    }

    /// Its place in the session's history, unless ctxmode or the settings wrote it.
    ///
    /// Several messages have the same place if a reply's parallel calls had to be split for the template.
    pub fn index(self) -> Option<usize> {
        self.index.map(|index| index as usize)
    }
}
