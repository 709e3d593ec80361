//! What the fuzz targets share: engines with every feature on and so little room that a few messages compact.

use std::sync::{Arc, LazyLock};

use ctxmode_core::{Context, Draft, Engine, Fields, Json, Model, Result, Stamp, Tokenizer};
use serde_json::json;

pub const BUDGET: usize = 500;

const TEMPLATE: &str = "{% for m in messages %}<|open|>{{ m.role }}\n\
    {% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}{{ p.text }}{% endfor %}{% endif %}\
    {% for c in m.tool_calls or [] %}{{ c.function | tojson }}{% endfor %}<|close|>\n{% endfor %}<|open|>assistant\n";

/// One that counts exactly, and one for a hosted model that signs its reasoning.
pub static ENGINES: LazyLock<[Arc<Engine>; 2]> = LazyLock::new(|| {
    let local = Model::local(bytewise().into(), TEMPLATE, None, &Fields::new()).unwrap();
    [local, Model::hosted("claude-sonnet-4-5").unwrap().unwrap()].map(engine)
});

/// A byte-level tokenizer without merges.
fn bytewise() -> Tokenizer {
    let symbols = ('!'..='~').chain('¡'..='¬').chain('®'..='\u{143}');
    let vocab: Fields = symbols.zip(0..).map(|(symbol, id)| (symbol.into(), Json::from(id))).collect();
    let added = |id: u32, content: &str| {
        json!({"id": id, "content": content, "special": true, "single_word": false, "lstrip": false, "rstrip": false,
            "normalized": false})
    };
    let file = json!({
        "added_tokens": [added(256, "<|open|>"), added(257, "<|close|>")],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": true},
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    });
    Tokenizer::new(&file.to_string(), &[]).unwrap()
}

fn engine(model: Model) -> Arc<Engine> {
    let settings = json!({
        "model": "fuzz", "template_args": {}, "budget": BUDGET, "system": "Help.", "tools": [], "strategy": "layered",
        "high_watermark": 0.75, "low_watermark": 0.5, "recall_tokens": 100, "tool_fields": {"find": ["id", "a.b"]},
        "media_tokens": 40, "defuse": true, "clean": true, "redact": ["phone", "card", "id", "email"],
        "redact_patterns": [], "rules": [{"pattern": "entity.color", "lifetime": 5, "decay": "linear"}],
        "slots": [
            {"name": "order", "pattern": r"[A-Z]\d{3,}", "choices": []},
            {"name": "color", "choices": [["black", ["黑色"]], ["red", ["红色"]]]},
            {"name": "constraint.size", "choices": [["2", []], ["large", ["大"]]]},
        ],
    });
    Engine::new(model.into(), serde_json::from_value(settings).unwrap()).unwrap().into()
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
            self.records.extend(commit.new_settings.then(|| self.engine.record().to_vec()));
            self.records.push(commit.record);
            self.context = commit.context;
        }
        Ok(result)
    }

    /// What another worker would make of `records`.
    pub fn read(&self, records: &[Vec<u8>]) -> Result<Context> {
        Context::new(self.engine.clone(), 0).read(&records.iter().map(Vec::as_slice).collect::<Vec<_>>())
    }
}
