"""Language models by name or from a folder. Code that comes with a model is never run."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from privaudit.audit.errors import InputError, cannot_download, described, require

CONFIG, ADAPTER = "config.json", "adapter_config.json"
SETTINGS_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]


@dataclass(frozen=True)
class Adapter:
    """What a PEFT adapter's settings say."""

    base: str
    revision: str | None
    task: str | None


def adapter_of(folder: Path) -> Adapter | None:
    if not (folder / ADAPTER).is_file():
        return None
    saved = json.loads((folder / ADAPTER).read_bytes())
    return Adapter(*map(saved.get, ("base_model_name_or_path", "revision", "task_type")))


def is_pretrained(folder: Path) -> bool:
    return (folder / CONFIG).is_file() or (folder / ADAPTER).is_file()


def fetch(name: str) -> Path:
    """A local folder as it is, or else the hub's model in its cache."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    from huggingface_hub import snapshot_download

    try:
        for weights in ("*.safetensors", "*model*.bin"):  # the second is read as plain tensors only
            wanted = [*SETTINGS_FILES, weights]
            folder = Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=["*/*"]))
            if any(folder.glob(weights)):
                break
    except Exception as error:  # the hub's errors have no common class
        raise cannot_download(name, error) from error
    return folder


def read_pretrained(name: str) -> tuple[Any, Any, str | None]:
    """The model, with any adapter merged into it; its tokenizer; and the adapter's base."""
    import transformers

    folder, base = fetch(name), None
    if (folder / ADAPTER).is_file():
        base = str(json.loads((folder / ADAPTER).read_bytes())["base_model_name_or_path"])
    weights = folder if base is None else fetch(base)
    words = folder if any(folder.glob("tokenizer*")) else weights
    try:
        config = transformers.AutoConfig.from_pretrained(weights, trust_remote_code=False)
        kind: Any = transformers.AutoModelForCausalLM
        if any(one.endswith("ForSequenceClassification") for one in config.architectures or ()):
            kind = transformers.AutoModelForSequenceClassification
        elif config.architectures and not is_causal(config.architectures[0]):
            raise not_supported(config.architectures[0])
        model = kind.from_pretrained(weights, trust_remote_code=False)
        tokenizer = transformers.AutoTokenizer.from_pretrained(words, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise (
            own_code(name) if "custom code" in str(error) else cannot_download(name, error)
        ) from error
    if base is not None:
        model = _with_adapter(model, tokenizer, folder)
    return model, tokenizer, base


def _with_adapter(model: Any, tokenizer: Any, folder: Path) -> Any:
    if len(tokenizer) > model.get_input_embeddings().num_embeddings:  # its training added tokens
        model.resize_token_embeddings(len(tokenizer))
    try:
        return (
            require("peft", "An adapter")
            .PeftModel.from_pretrained(model, folder)
            .merge_and_unload()
        )
    except (RuntimeError, AttributeError, ValueError) as error:
        raise InputError(
            f"The adapter cannot be merged into its base ({described(error)}). Give one that "
            "changes "
            "weights, as LoRA does, with the tokenizer that it was trained with."
        ) from error


def is_causal(architecture: str) -> bool:
    return architecture.endswith(("ForCausalLM", "LMHeadModel"))


def not_supported(architecture: str) -> InputError:
    return InputError(
        f"The model is a {architecture}. Of transformers' models, only causal language models and "
        "sequence classifiers can be audited."
    )


def own_code(name: str) -> InputError:
    return InputError(
        f"{name} needs code that comes with it, and privaudit runs none. Convert it to an "
        "architecture that transformers has."
    )
