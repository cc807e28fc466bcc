"""Keeping a copied model's MLmodel file and requirements true, once its weights have changed."""

import platform
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from privaudit.audit.compute.remote import Worker
from privaudit.audit.flavors.flavor import FLAVORS
from privaudit.audit.flavors.sklearn import import_skops
from privaudit.pipelines.registry import environment
from privaudit.pipelines.registry.environment import MODEL_LIBRARIES, PYTHON, installed_here
from privaudit.pipelines.registry.model_files import MLMODEL
from privaudit.pipelines.registry.model_version import ModelVersion

OF_THE_OLD_RUN = ("run_id", "model_id", "model_uuid", "artifact_path")
OF_WEIGHTS_ELSEWHERE = ("source_model_revision", "local_base_model_path")
LISTS = ("requirements.txt", "constraints.txt", "conda.yaml")
REQUIREMENT = (
    r"(?m)^(\s*(?:- )?)([A-Za-z][\w.-]*)(\[[^]]*\])?\s*[=<>~!]=?[^;#\n]*?(?=\s*(?:[;#]|$))"
)


@contextmanager
def editing(file: Path) -> Iterator[Any]:
    """A YAML file's content, which is written back with all else as it was spelled."""
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 100_000
    yield (content := yaml.load(file))
    yaml.dump(content, file)


def renew(folder: Path, written: Sequence[str], worker: Worker | None) -> None:
    """Describe the model anew, and each one among its artifacts of which a file was `written`."""
    changed = [folder / name for name in written]
    for file in _descriptions(folder, changed):
        with editing(file) as saved:
            for key in OF_THE_OLD_RUN:
                saved.pop(key, None)
            saved["utc_time_created"] = str(datetime.now(UTC).replace(tzinfo=None))
            for entry in (v for k, v in saved["flavors"].items() if k != "python_function"):
                weights = file.parent / str(entry.get("pickled_model") or entry.get("data"))
                if weights in changed and weights.suffix == ".skops":
                    skops = worker.module("skops.io") if worker else import_skops()
                    listed = list(entry.get("skops_trusted_types") or ())
                    if more := {*skops.get_untrusted_types(file=str(weights))} - {*listed}:
                        entry["skops_trusted_types"] = [*listed, *sorted(more)]
            if changed and "model_size_bytes" in saved:
                files = (one for one in file.parent.rglob("*") if one.is_file() and one != file)
                saved["model_size_bytes"] = sum(one.stat().st_size for one in files)
        for repeat in file.parent.glob("metadata/*"):  # as some releases of MLflow keep them
            if (file.parent / repeat.name).is_file():
                shutil.copyfile(file.parent / repeat.name, repeat)


def _descriptions(folder: Path, changed: Sequence[Path]) -> list[Path]:
    """The innermost first, since a model's size includes theirs."""
    found = (one for one in folder.rglob(MLMODEL) if one.parent.name != "metadata")
    held = (
        one
        for one in found
        if one.parent == folder or any(one.parent in p.parents for p in changed)
    )
    return sorted(held, key=lambda one: -len(one.parts))


def take_layout(folder: Path, new: Any) -> None:
    """Take over what describes the files that came from the `new` model's folder."""
    with editing(folder / MLMODEL) as saved:
        served = saved["flavors"].get("python_function", {})
        if "transformers" in new.flavors:
            entry = saved["flavors"]["transformers"]
            for key in OF_WEIGHTS_ELSEWHERE:
                entry.pop(key, None)
            own = new.flavors["transformers"]
            entry.update({k: v for k, v in own.items() if re.search("_type$|binary|comp", k)})
        else:
            served.update(
                {k: v for k, v in new.flavors["python_function"].items() if k == "config"}
            )
        ours = (key for key in new.metadata if key.startswith("privaudit_"))
        if marks := {key: new.metadata[key] for key in ours}:
            saved["metadata"] = {**(saved.get("metadata") or {}), **marks}


def pin_releases(original: ModelVersion, folder: Path) -> None:
    """Name the releases that are installed here, under which the new model was trained."""
    with editing(folder / MLMODEL) as saved:
        flavors = dict(saved["flavors"])
    unpickled = environment.pickled_releases(original.files)
    found = environment.differences(original.files, flavors, unpickled)
    libraries = {one.library for one in found} | {"skops" for _ in folder.rglob("*.skops")}
    if any(one.matters for one in found):  # the old releases of the rest may not work with these
        libraries |= {PYTHON, *environment.required(folder)}
    releases = {name: release for name in libraries if (release := installed_here(name))}
    lacking = [
        f"{name}=={installed_here(name)}"
        for name in MODEL_LIBRARIES
        if name not in environment.required(folder) and installed_here(name)
        if environment.is_pickled(name, folder) and not environment.is_pickled(name, original.files)
    ]
    for file in folder.rglob(MLMODEL):
        _pin(file.parent, releases, lacking)


def _pin(folder: Path, releases: dict[str, str], lacking: list[str]) -> None:
    keys = {one.name: one.release for one in FLAVORS.values() if one.release}
    with editing(folder / MLMODEL) as saved:
        for name, entry in saved["flavors"].items():
            named = [keys[name]] if name in keys else []
            for library, key in (
                *named,
                (PYTHON, "python_version"),
                ("cloudpickle", "cloudpickle_version"),
            ):
                if key in entry and library in releases:
                    entry[key] = releases[library]
        if "mlflow" in releases and "mlflow_version" in saved:
            saved["mlflow_version"] = releases["mlflow"]

    def pinned(line: re.Match[str]) -> str:
        if line[2] == "python" and PYTHON in releases:
            return f"{line[1]}python={platform.python_version()}"
        release = releases.get(environment.library_name(line[2]))
        return f"{line[1]}{line[2]}{line[3] or ''}=={release}" if release else line[0]

    for file in (folder / name for name in LISTS):
        if file.is_file():
            text = re.sub(REQUIREMENT, pinned, file.read_text("utf-8"))
            if lacking and file.name == "requirements.txt":
                text = "\n".join([text.rstrip(), *lacking])
            more = "".join(rf"\n\1  - {one}" for one in lacking)
            file.write_text(re.sub(r"(?m)^( *)- pip:$", rf"\g<0>{more}", text), "utf-8")
    if PYTHON in releases and (file := folder / "python_env.yaml").is_file():
        with editing(file) as saved:
            saved.update(python=releases[PYTHON], build_dependencies=["pip", "setuptools", "wheel"])
