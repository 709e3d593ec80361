//! Reads a model's folder the way `transformers` does: its tokenizer, its chat templates and its special tokens.
//!
//! `transformers` takes some of this from the tokenizer's Python class and not from the files. The two tables of
//! classes here repeat those facts, because engines that take text tokenize through those classes.

use std::path::Path;
use std::sync::Arc;

use jiter::JsonValue;
use serde::Deserialize;
use serde_json::json;

use super::{Model, ModelSource};
use crate::error::{Error, Result};
use crate::message::{Fields, Json};
use crate::tokenizer::{Added, Tokenizer};

/// A model's files in memory. Reading the tokenizer takes up to a second, so models that differ only in their template
/// can share one of these.
pub struct ModelFolder {
    tokenizer: Arc<Tokenizer>,
    templates: Templates,
    /// The tokens that a template knows by name, such as `bos_token`.
    special_tokens: Fields,
}

#[derive(Default)]
struct Templates {
    default: Option<String>,
    tool_use: Option<String>,
}

impl ModelFolder {
    pub fn read(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let mut config = object(&folder.join("special_tokens_map.json"))?;
        config.extend(object(&folder.join("tokenizer_config.json"))?);
        let malformed =
            || Error::Model(format!("the tokens in the tokenizer_config.json of {} are malformed", folder.display()));
        let mut named = class_tokens(folder, &config)?;
        named.extend(config.clone());
        let special_tokens = special_tokens(named).ok_or_else(malformed)?;
        let added = added_tokens(&config).ok_or_else(malformed)?;
        let templates = templates(folder, &config)?;

        let file = folder.join("tokenizer.json");
        let source = match config.get("tokenizer_class").and_then(Json::as_str).map(without_fast) {
            Some(class @ ("GPT2Tokenizer" | "LlamaTokenizer")) => {
                as_rebuilt(object(&file)?.into(), class, &config).to_string()
            }
            _ => text(&file)?,
        };
        Ok(Self { tokenizer: Tokenizer::new(&source, &added)?.into(), templates, special_tokens })
    }

    /// The model, under the `name` that logs and errors give it.
    ///
    /// `chat_template` takes the place of the folder's own. `template_args` are the template's other variables, such as
    /// `enable_thinking`.
    pub fn model(&self, name: &str, chat_template: Option<String>, template_args: Fields) -> Result<Model> {
        let own = self.templates.default.as_deref().map(|template| (template, self.templates.tool_use.as_deref()));
        let (template, tool_template) = (chat_template.as_deref().map(|given| (given, None)).or(own))
            .ok_or_else(|| Error::Model(format!("{name} has no chat template; give one as chat_template")))?;
        let mut variables = self.special_tokens.clone();
        variables.extend(template_args.clone());
        let model = Model::local(self.tokenizer.clone(), template, tool_template, &variables)?;
        Ok(Model { source: ModelSource { name: name.into(), chat_template, template_args }.into(), ..model })
    }

    /// Whether a folder has its tokenizer's configuration and a template, which a download that was cut short may lack.
    #[doc(hidden)]
    pub fn has_template(folder: &Path) -> bool {
        let config = folder.join("tokenizer_config.json");
        let found = object(&config).and_then(|config| templates(folder, &config));
        config.is_file() && found.is_ok_and(|found| found.default.or(found.tool_use).is_some())
    }
}

fn text(file: &Path) -> Result<String> {
    let text = std::fs::read_to_string(file);
    let text = text.map_err(|error| Error::Model(format!("{} cannot be read: {error}", file.display())))?;
    // Python reads a text file with every kind of line ending as "\n", and so does `transformers`.
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// The JSON object in a file, or an empty one if there is no such file.
fn object(file: &Path) -> Result<Fields> {
    if !file.is_file() {
        return Ok(Fields::new());
    }
    let refuse = |cause: String| Error::Model(format!("{} is not a JSON object{cause}", file.display()));
    // Python writes `Infinity` into these files, which only jiter's parser reads.
    match JsonValue::parse(text(file)?.as_bytes(), true).map(|parsed| plain(&parsed)) {
        Ok(Json::Object(fields)) => Ok(fields),
        Ok(_) => Err(refuse(String::new())),
        Err(error) => Err(refuse(format!(": {error}"))),
    }
}

/// A number that JSON cannot hold becomes null. Only limits on length are that large, and nothing here reads them.
fn plain(value: &JsonValue) -> Json {
    match value {
        JsonValue::Null | JsonValue::BigInt(_) => Json::Null,
        JsonValue::Bool(flag) => (*flag).into(),
        JsonValue::Int(number) => (*number).into(),
        JsonValue::Float(number) => (*number).into(),
        JsonValue::Str(text) => text.as_ref().into(),
        JsonValue::Array(items) => items.iter().map(plain).collect(),
        JsonValue::Object(fields) => fields.iter().map(|(key, item)| (key.as_ref(), plain(item))).collect(),
    }
}

/// Template files come first, then the tokenizer's configuration, and then a processor's `chat_template.json`.
fn templates(folder: &Path, config: &Fields) -> Result<Templates> {
    let file = |name: &str| Some(folder.join(name)).filter(|file| file.is_file()).map(|file| text(&file)).transpose();
    let (default, tool_use) = (file("chat_template.jinja")?, file("additional_chat_templates/tool_use.jinja")?);
    if default.is_some() || tool_use.is_some() {
        return Ok(Templates { default, tool_use });
    }
    let inline = match config.get("chat_template").filter(|own| !own.is_null() && *own != "") {
        Some(own) => own.clone(),
        None => object(&folder.join("chat_template.json"))?.remove("chat_template").unwrap_or_default(),
    };
    Ok(match inline {
        Json::String(template) if !template.is_empty() => Templates { default: Some(template), tool_use: None },
        Json::Array(list) => {
            let named = |name: &str| Some(list.iter().rfind(|one| one["name"] == name)?["template"].as_str()?.into());
            Templates { default: named("default"), tool_use: named("tool_use") }
        }
        _ => Templates::default(),
    })
}

fn without_fast(class: &str) -> &str {
    class.strip_suffix("Fast").unwrap_or(class)
}

/// The special tokens that a tokenizer class has when the model's files name none.
fn class_tokens(folder: &Path, config: &Fields) -> Result<Fields> {
    const LLAMA: [(&str, &str); 3] = [("bos", "<s>"), ("eos", "</s>"), ("unk", "<unk>")];
    const END: &str = "<|endoftext|>";
    let class = match config.get("tokenizer_class").filter(|class| class.as_str().is_some_and(|name| !name.is_empty()))
    {
        Some(class) => class.clone(),
        None => object(&folder.join("config.json"))?.remove("model_type").unwrap_or_default(),
    };
    let class = without_fast(class.as_str().unwrap_or_default());
    let tokens = match class.strip_suffix("Tokenizer").unwrap_or(class).replace('-', "").to_lowercase().as_str() {
        "bert" | "distilbert" => {
            vec![("unk", "[UNK]"), ("sep", "[SEP]"), ("pad", "[PAD]"), ("cls", "[CLS]"), ("mask", "[MASK]")]
        }
        "bart" | "roberta" | "xlmroberta" => {
            [&LLAMA[..], &[("sep", "</s>"), ("cls", "<s>"), ("pad", "<pad>"), ("mask", "<mask>")]].concat()
        }
        "gpt2" => vec![("bos", END), ("eos", END), ("unk", END)],
        "llama" => LLAMA.into(),
        "qwen2" => vec![("eos", END), ("pad", END), ("unk", END)],
        "t5" => vec![("eos", "</s>"), ("unk", "<unk>"), ("pad", "<pad>")],
        _ => Vec::new(),
    };
    Ok(tokens.into_iter().map(|(kind, token)| (format!("{kind}_token"), token.into())).collect())
}

fn special_tokens(mut config: Fields) -> Option<Fields> {
    if let Some(Json::Object(extra)) = config.get("extra_special_tokens").cloned() {
        config.extend(extra);
    }
    let named =
        config.into_iter().filter(|(name, token)| name.ends_with("_token") && (token.is_string() || token.is_object()));
    named
        .map(|(name, token)| Some((name, if token.is_string() { token } else { token.get("content")?.clone() })))
        .collect()
}

/// Some models declare added tokens in their configuration and not in `tokenizer.json`. They come in the order of ids.
fn added_tokens(config: &Fields) -> Option<Vec<Added>> {
    let Some(declared) = config.get("added_tokens_decoder").filter(|declared| !declared.is_null()) else {
        return Some(Vec::new());
    };
    let numbered = |(id, token): (&String, &Json)| Some((id.parse::<u64>().ok()?, Added::deserialize(token).ok()?));
    let mut tokens = declared.as_object()?.iter().map(numbered).collect::<Option<Vec<_>>>()?;
    tokens.sort_by_key(|(id, _)| *id);
    Some(tokens.into_iter().map(|(_, token)| token).collect())
}

/// `tokenizer.json` as these two classes rebuild it. They keep its vocabulary, and split text in their own way.
fn as_rebuilt(mut file: Json, class: &str, config: &Fields) -> Json {
    let steps = file["pre_tokenizer"]["pretokenizers"].as_array().map(Vec::as_slice);
    if let ("GPT2Tokenizer", Some([digits, bytes])) = (class, steps)
        && digits["type"] == "Digits"
    {
        file["pre_tokenizer"] = bytes.clone();
    } else if class == "LlamaTokenizer" && file["model"]["byte_fallback"] == true {
        let space = match ["add_prefix_space", "legacy"].map(|name| config.get(name).and_then(Json::as_bool)) {
            [Some(false), _] => "never",
            [_, Some(true)] => "always",
            _ => "first",
        };
        file["pre_tokenizer"] =
            json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": space, "split": false});
        (file["normalizer"], file["model"]["unk_token"]) = (Json::Null, Json::Null);
    }
    file
}
