"""Finds a model's files, and reads its template and special tokens the way `transformers` does."""

import json
import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from ctxmode import _core
from ctxmode.errors import ModelError, SettingsError

_HUB_FILES = [
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/*.jinja",
]
_BERT = {"unk": "[UNK]", "sep": "[SEP]", "pad": "[PAD]", "cls": "[CLS]", "mask": "[MASK]"}
_LLAMA = {"bos": "<s>", "eos": "</s>", "unk": "<unk>"}
_ROBERTA = _LLAMA | {"sep": "</s>", "cls": "<s>", "pad": "<pad>", "mask": "<mask>"}
#: The special tokens that a tokenizer class of `transformers` has when the model's files name none.
_CLASS_TOKENS = {
    **dict.fromkeys(("bert", "distilbert"), _BERT),
    **dict.fromkeys(("bart", "roberta", "xlmroberta"), _ROBERTA),
    "gpt2": dict.fromkeys(("bos", "eos", "unk"), "<|endoftext|>"),
    "llama": _LLAMA,
    "qwen2": dict.fromkeys(("eos", "pad", "unk"), "<|endoftext|>"),
    "t5": {"eos": "</s>", "unk": "<unk>", "pad": "<pad>"},
}


def locate(name: str) -> str:
    """The name under which any process on this machine finds the model."""
    folder = os.path.expanduser(name)
    return os.path.abspath(folder) if os.path.isfile(os.path.join(folder, "tokenizer.json")) else name


def template_source(template: str) -> str:
    """A template itself, from itself or from the path of its file."""
    if "{{" in template or "{%" in template:
        return template
    try:
        return Path(template).expanduser().read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise SettingsError(f"chat_template is neither a Jinja template nor a readable file: {error}") from None


def load(name: str, template: str | None, arguments: Mapping[str, Any]) -> _core.Model:
    if hosted := _hosted(name):
        if template is not None or arguments:
            raise SettingsError(f"{name} is hosted and has no chat template; name a Hugging Face model or a folder")
        return hosted
    folder = _folder(name)
    config = _json(folder / "special_tokens_map.json") | _json(folder / "tokenizer_config.json")
    templates = _templates(folder, config) if template is None else {"default": template}
    if not isinstance(templates.get("default"), str):
        raise ModelError(f"{name} has no chat template; give one as chat_template")
    try:
        special, added = _special_tokens(_class_tokens(folder, config) | config), _added_tokens(config)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ModelError(f"the tokens in the tokenizer_config.json of {name} are malformed: {error!r}") from None
    file = folder / "tokenizer.json"
    tokenizer = _tokenizer(file, file.stat().st_mtime_ns, json.dumps(added), _class_of(config))
    return _core.Model(tokenizer, templates["default"], templates.get("tool_use"), special | dict(arguments))


_hosted = lru_cache(maxsize=16)(_core.Model.hosted)


@lru_cache(maxsize=4)
def _tokenizer(file: Path, modified: int, added: str, rebuilt: "tuple[str, str] | None") -> _core.Tokenizer:
    """Loading one takes up to a second, so managers share them."""
    source = _read(file) if rebuilt is None else json.dumps(_as_rebuilt(_json(file), *rebuilt))
    return _core.Tokenizer(source, json.loads(added))


def _class_of(config: Mapping[str, Any]) -> tuple[str, str] | None:
    """The tokenizer's class in `transformers` and where it puts a leading space, if that class overrides the file."""
    name = str(config.get("tokenizer_class")).removesuffix("Fast")
    space = "never" if config.get("add_prefix_space") is False else "always" if config.get("legacy") else "first"
    return (name, space) if name in ("GPT2Tokenizer", "LlamaTokenizer") else None


def _as_rebuilt(file: dict[str, Any], name: str, space: str) -> dict[str, Any]:
    """These classes keep only the file's vocabulary, and engines that take text tokenize through them."""
    match name, file:
        case "GPT2Tokenizer", {"pre_tokenizer": {"pretokenizers": [{"type": "Digits"}, bytes_step]}}:
            return file | {"pre_tokenizer": bytes_step}
        case "LlamaTokenizer", {"model": {"byte_fallback": True}}:
            spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": space, "split": False}
            return file | {"normalizer": None, "pre_tokenizer": spaces, "model": file["model"] | {"unk_token": None}}
    return file


def _folder(name: str) -> Path:
    folder = Path(name)
    if not os.path.isdir(name):
        if name.startswith(("/", ".", "~")) or name.count("/") != 1:
            raise ModelError(
                f"the model {name!r} is not a folder, a Hugging Face name such as 'Qwen/Qwen2.5-7B-Instruct', "
                "or a hosted model such as 'gpt-4o' or 'claude-sonnet-4-5'"
            )
        folder = _download(name)
    if not (folder / "tokenizer.json").is_file():
        raise ModelError(f"the model {name!r} has no tokenizer.json")
    return folder


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        # What is cached is used as it is: an update on the hub would change every session's prefix.
        cached = try_to_load_from_cache(name, "tokenizer.json")
        if isinstance(cached, str) and _has_template(Path(cached).parent):
            return Path(cached).parent
        return Path(snapshot_download(name, allow_patterns=_HUB_FILES))
    except Exception as error:  # The hub's errors have no common base.
        cause = str(error).strip().partition("\n")[0]
        if _hosted(bare := name.partition("/")[2]):
            cause += f" For the hosted model, write {bare!r}."
        raise ModelError(f"the model {name!r} is not a folder and could not be downloaded: {cause}") from error


def _has_template(folder: Path) -> bool:
    config = folder / "tokenizer_config.json"
    return config.is_file() and bool(_templates(folder, _json(config)))


def _read(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise ModelError(f"{file} cannot be read: {error}") from None


def _json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(_read(file))) if file.is_file() else {}
    except (TypeError, ValueError) as error:
        raise ModelError(f"{file} is not a JSON object: {error}") from None


def _templates(folder: Path, config: Mapping[str, Any]) -> dict[str, Any]:
    files = {"default": folder / "chat_template.jinja", "tool_use": folder / "additional_chat_templates/tool_use.jinja"}
    if found := {name: _read(file) for name, file in files.items() if file.is_file()}:
        return found
    inline = config.get("chat_template") or _json(folder / "chat_template.json").get("chat_template")
    if isinstance(inline, list):
        return {str(named.get("name")): named.get("template") for named in inline if isinstance(named, dict)}
    return {"default": inline} if inline else {}


def _class_tokens(folder: Path, config: Mapping[str, Any]) -> dict[str, Any]:
    name = str(config.get("tokenizer_class") or _json(folder / "config.json").get("model_type"))
    family = name.removesuffix("Fast").removesuffix("Tokenizer").replace("-", "").lower()
    return {f"{kind}_token": token for kind, token in _CLASS_TOKENS.get(family, {}).items()}


def _special_tokens(config: Mapping[str, Any]) -> dict[str, str]:
    """The tokens that a template knows by name, such as `bos_token`."""
    extra = config.get("extra_special_tokens")
    named = {**config, **(extra if isinstance(extra, dict) else {})}.items()
    tokens = {name: token for name, token in named if name.endswith("_token") and isinstance(token, str | dict)}
    return {name: token if isinstance(token, str) else token["content"] for name, token in tokens.items()}


def _added_tokens(config: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Some models declare added tokens here and not in `tokenizer.json`."""
    numbered = sorted((config.get("added_tokens_decoder") or {}).items(), key=lambda item: int(item[0]))
    return [token for _, token in numbered]
