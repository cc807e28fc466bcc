"""Models' own environments: built with uv, and kept in the private store. They hold no record."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from filelock import FileLock, Timeout
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from privaudit.audit.compute.progress import Progress, quiet
from privaudit.audit.schema.settings import Settings
from privaudit.pipelines.state.indexes import index_settings
from privaudit.pipelines.state.workspace import Workspace

BUILDING = "Building the model's environment"  # a step of progress
OLDEST_PYTHON, DAYS_KEPT, LONGEST_QUOTE = 8, 30, 400
INTERPRETER = "Scripts/python.exe" if os.name == "nt" else "bin/python"
REQUIREMENTS = "requirements.txt"


class BuildError(Exception):
    """An environment cannot be built. The message says why, and holds no address."""


def requirement_lines(folder: Path) -> list[str]:
    """The lines of a model's requirements.txt, without comments."""
    path = folder / REQUIREMENTS
    text = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    return [line for one in text.splitlines() if (line := re.sub(r"(^|\s)#.*", "", one).strip())]


def parsed(lines: Sequence[str]) -> Iterator[Requirement]:
    """The lines that name a package, or a wheel of one. The others are options of pip."""
    for line in lines:
        named = line.partition(" --")[0].rstrip("\\ ")
        with suppress(InvalidWheelFilename):
            package, release, *_ = parse_wheel_filename(named.rpartition("/")[2])
            named = f"{package}=={release}"
        with suppress(InvalidRequirement):
            yield Requirement(named)


@dataclass(frozen=True)
class Specification:
    """What a model's environment is to hold."""

    folder: Path  # the model's, which may have a requirements.txt
    python: int  # the minor release of Python 3
    pins: Sequence[str]  # what that file leaves open, and the model's files settle
    hints: Sequence[str] = ()  # more of them, dropped from the end until they can be met

    @property
    def digest(self) -> str:
        """Equal for models that can share an environment. The files that it names count too."""
        lines = requirement_lines(self.folder)
        digest = hashlib.sha256(repr((self.python, sorted(lines), self.pins, self.hints)).encode())
        for word in re.findall(r"[^\s=]+", " ".join(sorted(lines))):
            with suppress(OSError):
                path = self.folder / word
                inside = sorted(path.rglob("*")) if not Path(word).is_absolute() else []
                digest.update(b"".join(map(_digest, [path, *inside])))
        return digest.hexdigest()[:24]


@dataclass(frozen=True)
class Environments:
    """Where models may run, and the folder that keeps their environments."""

    folder: Path
    manager: Literal["auto", "local", "uv"] = "auto"
    progress: Progress = quiet

    @classmethod
    def of(cls, workspace: Workspace, settings: Settings) -> Self:
        folder = workspace.store.home.resolve() / "environments"
        return cls(folder, settings.env_manager or "auto", workspace.progress)

    def python_for(self, wanted: Specification) -> Path:
        """The Python of that environment, which is built unless it is there."""
        base = None
        if not (self.folder / wanted.digest / INTERPRETER).exists():
            minor, base = _nearest_python(wanted.python)
            wanted = replace(wanted, python=minor)
        home = self.folder / wanted.digest
        self.folder.mkdir(mode=0o700, exist_ok=True)
        with FileLock(home.with_suffix(".lock")):
            if not (home / INTERPRETER).exists():
                self.progress(BUILDING, 0, 1)
                _build(home, wanted, base or _nearest_python(wanted.python)[1])
                self._drop_unused()
                self.progress(BUILDING, 1, 1)
            os.utime(home)
        return home / INTERPRETER

    def _drop_unused(self) -> None:
        for home in self.folder.glob("*/"):
            lock = FileLock(self.folder / f"{home.name.partition('.')[0]}.lock", timeout=0)
            with suppress(Timeout, OSError), lock:
                if home.suffix or time.time() - home.stat().st_mtime > DAYS_KEPT * 86_400:
                    _remove(home)


def _build(home: Path, wanted: Specification, base: str) -> None:
    """Build under another name, so that the environment appears whole or not at all."""
    for left in list(home.parent.glob(f"{home.name}*/")):  # interrupted, or its Python is gone
        _remove(left)
    draft = home.with_suffix(f".{os.getpid()}")
    variables, options = index_settings(os.environ)
    listed = ["-r", REQUIREMENTS] if requirement_lines(wanted.folder) else []
    install = ["pip", "install", "--python", str(draft / INTERPRETER), *options, *listed]
    # Paths in the requirements start at the model, and uv's own settings are the user's.
    install += ["--directory", str(wanted.folder.resolve()), "--project", str(Path.cwd())]
    try:
        _uv(["venv", "--no-project", "--relocatable", "--python", base, str(draft)], {})
        _install([*install, *wanted.pins], wanted.hints, variables)
        draft.rename(home)
    except BuildError as error:
        raise BuildError(_blame(str(error), wanted)) from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _install(words: Sequence[str], hints: Sequence[str], variables: dict[str, str]) -> None:
    try:
        _uv([*words, *hints], variables)
    except BuildError as error:
        if not hints or "No solution found" not in str(error):
            raise
        _install(words, hints[:-1], variables)


def _remove(home: Path) -> None:
    (home / INTERPRETER).unlink(missing_ok=True)  # first, since it marks a whole environment
    shutil.rmtree(home, ignore_errors=True)


def _uv(words: Sequence[str], variables: dict[str, str]) -> str:
    from uv import find_uv_bin

    ours = {name: value for name, value in os.environ.items() if name != "PRIVAUDIT_KEY"}
    try:
        ran = subprocess.run(
            [find_uv_bin(), "--color=never", "--no-python-downloads", "--no-progress", *words],
            env=ours | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise BuildError(f"error: uv cannot be run ({error.strerror})") from None
    if ran.returncode:
        raise BuildError(ran.stderr)
    return ran.stdout


def _nearest_python(minor: int) -> tuple[int, str]:
    """The installed Python that is nearest to that minor release."""
    if minor == sys.version_info.minor:
        return minor, sys.executable
    # pyenv's shims are slow, and lead only to the release that is selected.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    path = [one for one in os.get_exec_path() if not Path(one).is_relative_to(pyenv)]
    path += map(str, sorted(pyenv.glob("versions/3*/bin")))
    found = {sys.version_info.minor: sys.executable}
    with suppress(BuildError):
        words = ["python", "list", "cpython", "--only-installed", "--output-format=json"]
        for one in json.loads(_uv(words, {"PATH": os.pathsep.join(path)})):
            release = one["version_parts"]
            if release["major"] == 3 and release["minor"] >= OLDEST_PYTHON:
                found.setdefault(release["minor"], one["path"])
    return min(found.items(), key=lambda one: (abs(one[0] - minor), one[0]))


def _blame(printed: str, wanted: Specification) -> str:
    """Name the requirements that uv complains of. An address may hold a password anywhere."""
    start = re.search(r"^\s*(error:|×)", printed, re.MULTILINE)
    said = re.sub(r"[\w+]+://\S+", "…", printed[start.end() if start else 0 :])
    said = " ".join(re.sub(r"cause:|[├╰│]─?▶?", "", said.partition("hint:")[0]).split())
    words = {canonicalize_name(word) for word in re.findall(r"\w[\w.-]*\w", said)}
    failed = {
        name: f"{one.name}{one.specifier}"
        for one in parsed([*requirement_lines(wanted.folder), *wanted.pins])
        if (name := canonicalize_name(one.name)) in words
    }
    what = " with ".join(failed.values()) or "its requirements"
    return f"{what} cannot be installed under Python 3.{wanted.python} (uv: {said[:LONGEST_QUOTE]})"


def _digest(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
