//! From a state to the messages, text and tokens of its prompt.

pub mod blocks;
mod fixed;
mod present;
mod shown;
mod view;

pub use fixed::Fixed;
pub use shown::{is_masked, longest_text};
pub use view::View;
