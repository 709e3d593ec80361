//! What the fuzz targets share: engines with every feature on and so little room that a few messages compact.

use std::sync::{Arc, LazyLock};

use ctxmode_core::internal::{Context, Draft, Engine, Stamp};
use ctxmode_core::{Model, Result};
use serde_json::json;

pub const BUDGET: usize = 500;
pub const TINY_MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../core/tests/tiny-model");

/// One that counts exactly, and one for a hosted model that signs its reasoning.
pub static ENGINES: LazyLock<[Arc<Engine>; 2]> = LazyLock::new(|| {
    let local = Model::from_folder(TINY_MODEL);
    [local, Model::hosted("claude-sonnet-4-5")].map(|model| engine(model.unwrap()))
});

fn engine(model: Model) -> Arc<Engine> {
    let settings = json!({
        "budget": BUDGET, "system": "Help.", "recall_tokens": 100, "tool_fields": {"find": ["id", "a.b"]},
        "media_tokens": 40, "defuse": true, "clean": true, "redact": ["phone", "card", "id", "email"],
        "redact_patterns": [], "rules": [{"pattern": "entity.color", "lifetime": 5, "decay": "linear"}],
        "slots": [
            {"name": "order", "pattern": r"[A-Z]\d{3,}", "choices": []},
            {"name": "color", "choices": [["black", ["黑色"]], ["red", ["红色"]]]},
            {"name": "constraint.size", "choices": [["2", []], ["large", ["大"]]]},
        ],
    });
    Engine::new(model, serde_json::from_value(settings).unwrap()).unwrap().into()
}

/// A session with its log.
pub struct Session {
    pub context: Context,
    pub records: Vec<Vec<u8>>,
    pub checkpoint: Option<Vec<u8>>,
    engine: Arc<Engine>,
}

impl Session {
    pub fn new(engine: &Arc<Engine>) -> Self {
        Self { context: Context::new(engine.clone(), 0), records: Vec::new(), checkpoint: None, engine: engine.clone() }
    }

    pub fn update<T>(&mut self, change: impl FnOnce(&mut Draft) -> Result<T>) -> Result<T> {
        let mut draft = self.context.draft(Stamp { millis: 0, nonce: self.records.len() as u64 });
        let result = change(&mut draft)?;
        if let Some(mut commit) = draft.commit()? {
            self.checkpoint = commit.checkpoint()?.or(self.checkpoint.take());
            self.records.extend(commit.records().into_iter().map(Vec::from));
            self.context = commit.context;
        }
        Ok(result)
    }

    /// What another worker would make of `records`.
    pub fn read(&self, records: &[Vec<u8>]) -> Result<Context> {
        Context::new(self.engine.clone(), 0).read(&records.iter().map(Vec::as_slice).collect::<Vec<_>>())
    }
}
