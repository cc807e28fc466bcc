"""Leaving a result in MLflow, and where the user asked for it."""

import shlex
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import mlflow
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

from privaudit.audit.result import Result
from privaudit.pipelines.registry import tracking, versions
from privaudit.pipelines.results import REPORT, RESULT, output_folder, write_files

REPORTS_OF_REMOTE_STORES = Path("privaudit-reports")


def record(result: Result, run_id: str, out: Path | None) -> Path:
    """To the active run. Returns where the report can be opened."""
    result.run_id = run_id
    with tempfile.TemporaryDirectory() as folder:
        write_files(result, Path(folder))
        tracking.log_result(result, run_id)
        mlflow.log_artifacts(folder)
        if out is None and is_local_uri(artifacts := mlflow.get_artifact_uri()):
            return Path(local_file_uri_to_path(artifacts)) / REPORT
        out = output_folder(out or REPORTS_OF_REMOTE_STORES / run_id)
        for name in (RESULT, REPORT):
            shutil.copyfile(Path(folder) / name, out / name)
    return out / REPORT


def command(words: Sequence[str], resolved: Mapping[str, versions.Version]) -> str:
    """An alias may later point elsewhere, and the name of an ids file may be a person's."""
    shown = [resolved[word].uri if word in resolved else word for word in words]
    for place, word in enumerate(words):
        if word.startswith("--ids="):
            shown[place] = "--ids=FILE"
        elif place and words[place - 1] == "--ids":
            shown[place] = "FILE"
    return tracking.without_credentials(shlex.join(["privaudit", *shown]))
