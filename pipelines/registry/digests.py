"""The two digests of a model: of all its files, and of what it learned."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from privaudit.audit.schema.result import ModelInfo
from privaudit.pipelines.data.readers.digests import file_digest
from privaudit.pipelines.registry.learned import learned_digest
from privaudit.pipelines.registry.outside_weights import outside_weights

# What MLflow writes about a model, and what the user attaches to it.
DESCRIPTIONS = frozenset(
    {
        "MLmodel",
        "conda.yaml",
        "python_env.yaml",
        "requirements.txt",
        "constraints.txt",
        "environment_variables.txt",
        "uv.lock",
        "pyproject.toml",
        ".python-version",
        "registered_model_meta",
        "input_example.json",
        "serving_input_example.json",
        "pickle_module_info.txt",
        "LICENSE.txt",
        "model_card.md",
        "model_card_data.yaml",
        "README.md",
    }
)
ATTACHMENTS = frozenset({"__pycache__", "metadata", "extra_files", "wheels"})
# Where a flavor's entry names the file or folder that it loads the model from.
MODEL_KEYS = ("pickled_model", "model_data", "data", "model_binary")
TRANSFORMERS_WEIGHTS = (".safetensors", ".bin")


def weights_digest(folder: Path) -> str | None:
    """Digest all learned files together. None if the folder has none."""
    found = sorted(_parts(folder))
    return hashlib.sha256("\n".join(found).encode()).hexdigest() if found else None


def _parts(folder: Path) -> Iterator[str]:
    flavors = _flavors(folder)
    served = flavors.pop("python_function", {})
    if (outside := outside_weights(folder)) is not None:
        yield str(outside)
    if "transformers" in flavors or not (folder / "MLmodel").exists():
        # The settings and the tokenizer beside them are written anew by each release.
        yield from (learned_digest(p) for p in _files(folder) if p.suffix in TRANSFORMERS_WEIGHTS)
        return
    named = {str(entry[key]) for entry in flavors.values() for key in MODEL_KEYS if entry.get(key)}
    # Nothing says which of a wrapper's files are learned, so its code and settings count too.
    for root in [folder / name for name in named] or [folder]:
        yield from _learned(root, nested=root != folder)
    if not named and served.get("config"):
        yield json.dumps(served["config"], sort_keys=True, default=str)


def _learned(path: Path, *, nested: bool = True) -> Iterator[str]:
    if path.is_file():
        yield learned_digest(path)
    elif nested and (path / "MLmodel").is_file():
        yield from _parts(path)
    elif path.is_dir():
        for part in path.iterdir():
            if part.name not in DESCRIPTIONS and (nested or part.name not in ATTACHMENTS):
                yield from () if part.name == "__pycache__" else _learned(part)


def _files(folder: Path) -> Iterator[Path]:
    return (path for path in folder.rglob("*") if path.is_file())


def _flavors(folder: Path) -> dict[str, dict[str, Any]]:
    if not (path := folder / "MLmodel").is_file():
        return {}
    return dict(YAML(typ="safe").load(path).get("flavors") or {})


def files_digest(folder: Path) -> str:
    """Digest every file of the model, but not the note that MLflow adds to a download."""
    lines = sorted(
        f"{path.relative_to(folder).as_posix()} {file_digest(path)}"
        for path in _files(folder)
        if "__pycache__" not in path.parts and path.name != "registered_model_meta"
    )
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def model_info(name: str, number: str | None, folder: Path) -> ModelInfo:
    digests = {"digest": files_digest(folder), "weights_digest": weights_digest(folder)}
    return ModelInfo(name=name, version=number, **digests)
