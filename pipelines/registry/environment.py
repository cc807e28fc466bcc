"""Where the libraries that a model was logged under differ from those that are installed."""

import mmap
import platform
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from sklearn.exceptions import InconsistentVersionWarning

from privaudit.audit.flavors.flavor import FLAVORS
from privaudit.audit.schema.doubts import Doubt
from privaudit.audit.schema.errors import InputError

PYTHON, SKLEARN = "Python", "scikit-learn"
MODULES = {SKLEARN: "sklearn", "imbalanced-learn": "imblearn", "pillow": "PIL"}
# Any of these may read a file among a model's artifacts.
MODEL_LIBRARIES = (
    *(SKLEARN, "xgboost", "lightgbm", "catboost", "statsmodels", "imbalanced-learn", "torch"),
    *("transformers", "sentence-transformers", "tensorflow", "keras", "onnxruntime", "spacy"),
)
ARRAY_LIBRARIES = ("numpy", "pandas", "scipy")  # only a major release changes what they compute
BYSTANDERS = (  # they carry, store or show, and have no say in an answer
    *("mlflow", "privaudit", "cloudpickle", "skops", "joblib", "pyarrow", "pydantic"),
    *("boto3", "requests", "matplotlib", "tqdm", "typing-extensions"),
)
CODE_AND_PICKLES = (".py", ".pkl", ".pickle", ".joblib", ".skops", ".pth")
REMEDY = (
    "Train and log the model again under the releases that are installed here, or run privaudit "
    "where the model's own are installed."
)


@dataclass(frozen=True)
class Difference:
    library: str
    logged: str  # a release, or a range such as "<1.6"
    installed: str

    @property
    def matters(self) -> bool:
        """Whether the model may answer otherwise here. A patch release is no reason."""
        parts = 1 if self.library in ARRAY_LIBRARIES else 2
        return self.logged.split(".")[:parts] != self.installed.split(".")[:parts]

    def __str__(self) -> str:
        return f"{self.library} {self.logged} (here {self.installed})"


@contextmanager
def unpickled_releases() -> Iterator[set[str]]:
    """Collect the releases of scikit-learn that it warns of, as it unpickles their estimators."""
    releases: set[str] = set()
    with warnings.catch_warnings():
        show = warnings.showwarning

        def collect(message: Warning | str, *where: Any) -> None:
            if isinstance(message, InconsistentVersionWarning):
                releases.add(message.original_sklearn_version)
            else:
                show(message, *where)

        warnings.simplefilter("always", InconsistentVersionWarning)
        warnings.showwarning = collect  # type: ignore[assignment]
        yield releases


def differences(
    folder: Path, flavors: Mapping[str, Any], unpickled: Iterable[str]
) -> list[Difference]:
    """Compare the libraries that the model uses. `unpickled` are releases of scikit-learn."""
    own = [*_in_flavors(flavors), *((SKLEARN, release) for release in unpickled)]
    found = {
        Difference(library, logged, installed)
        for library, logged in [*own, *_in_requirements(folder / "requirements.txt")]
        if (installed := _installed(library)) not in (None, logged)
    }
    certain = {library for library, _ in own} - {PYTHON}
    if certain <= {SKLEARN}:  # a pipeline's steps and a pyfunc's code compute with them
        certain.update(ARRAY_LIBRARIES)
    if (folder / "artifacts").exists():
        certain.update(MODEL_LIBRARIES)
    return sorted(
        (one for one in found if one.library in certain or _is_named(one.library, folder)), key=str
    )


def doubt_about(found: Iterable[Difference]) -> Doubt | None:
    if not (listed := ", ".join(str(one) for one in found if one.matters)):
        return None
    reason = (
        f"The model was logged under {listed}, so it may answer otherwise here than where it is "
        "served."
    )
    return Doubt(reason, REMEDY, "environment")


def refusal(found: Iterable[Difference], failure: str) -> InputError | None:
    """Blame the libraries for a failure, if they differ enough to have caused it."""
    if not (listed := ", ".join(str(one) for one in found if one.matters)):
        return None
    return InputError(f"The model was logged under {listed}, and {failure}. {REMEDY}")


def _in_flavors(flavors: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    known = {one.name: one.release for one in FLAVORS.values()}
    known["python_function"] = (PYTHON, "python_version")
    for name, entry in flavors.items():
        library, key = known.get(name) or (name.replace("_", "-"), f"{name}_version")
        if release := entry.get(key):
            yield library, _public(str(release))


def _in_requirements(path: Path) -> Iterator[tuple[str, str]]:
    """The requirements that what is installed does not meet."""
    for line in path.read_text(encoding="utf-8").splitlines() if path.is_file() else ():
        try:
            wanted = Requirement(line.partition(" #")[0])
        except InvalidRequirement:  # an option of pip, or a wheel
            continue
        library = canonicalize_name(wanted.name).removesuffix("-cpu")
        if (installed := _installed(library)) and (not wanted.marker or wanted.marker.evaluate()):
            for bound in wanted.specifier:
                if not bound.contains(installed, prereleases=True):
                    yield library, _public(str(bound).lstrip("=~"))


def _installed(library: str) -> str | None:
    if library == PYTHON:
        return platform.python_version()
    found = (
        one for name in (library, f"{library}-cpu") for one in metadata.distributions(name=name)
    )
    return next((_public(one.version) for one in found), None)


def _public(release: str) -> str:
    """Without the build, such as +cu121."""
    return release.partition("+")[0]


def _is_named(library: str, folder: Path) -> bool:
    """Whether the model's code or pickles refer to the library."""
    module = re.escape(MODULES.get(library, library.replace("-", "_"))).encode()
    if library in BYSTANDERS:
        return False
    if library == PYTHON:  # which counts only where a function is pickled as bytecode
        sign = b"_make_function|_builtin_type"
    elif library in MODEL_LIBRARIES:
        sign = module
    else:  # its name may be an ordinary word, so look for an import or for one of its classes
        sign = rb'(?:import |from |"__module__": ")%b\b|\x8c.%b\.' % (module, module)
    for path in folder.rglob("*"):
        if path.suffix in CODE_AND_PICKLES and path.is_file() and path.stat().st_size:
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as m:
                if re.search(sign, m, re.DOTALL):
                    return True
    return False
