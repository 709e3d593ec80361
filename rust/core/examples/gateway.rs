//! Plays a long support chat through a small budget, and prints what an engine would have to prefill on each turn.
//!
//!     cargo run --example gateway [MODEL_FOLDER]
//!
//! The folder has a model's `tokenizer.json` and chat template. Without one, a made-up model of bytes stands in.

use ctxmode_core::{ContextManager, Message, Model, Result, Settings, SlotSpec};

fn main() -> Result<()> {
    let folder = std::env::args().nth(1).unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tiny-model").into());
    let mut settings = Settings::with_budget(1200);
    settings.system = Some("You are a support agent.".into());
    settings.slots.push(SlotSpec { name: "order".into(), pattern: Some(r"[A-Z]\d{3,}".into()), ..SlotSpec::default() });
    let manager = ContextManager::new(Model::from_folder(folder)?, settings)?;

    let session = manager.session();
    session.add(&[Message::user("I want to return order A123."), Message::assistant("What is wrong with it?")])?;
    for day in 1..=40 {
        session.add(&[Message::user(&format!("It is day {day}. Is there any news?"))])?;
        let prompt = session.prompt()?;
        // An engine takes all the ids, and reads only those after the part that it has cached.
        let ids = prompt.token_ids()?;
        println!("epoch {}: {:4} tokens, {:4} to prefill", prompt.epoch(), ids.len(), ids.len() - prompt.reused());
        session.add(&[Message::assistant("Not yet, sorry.")])?;
    }
    println!("{:?}\n\n{}", session.slots()?, session.prompt()?.text()?);
    Ok(())
}
