"""Leaving a result in MLflow, and where the user asked for it."""

import shlex
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import mlflow
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

from privaudit.audit.checks.membership.pictures import best_so_far
from privaudit.audit.schema.errors import without_credentials
from privaudit.audit.schema.result import Result
from privaudit.pipelines.data.readers.results import REPORT, RESULT
from privaudit.pipelines.output.files import output_folder, write_files
from privaudit.pipelines.registry import tracking, versions

REPORTS_OF_REMOTE_STORES = Path("privaudit-reports")
# A file about one person, or a folder for what is found about her, may bear her name.
MASKED = {
    **dict.fromkeys(("--ids", "--ask", "--update-records", "--summary", "--junit"), "FILE"),
    "--out": "DIR",
}


def record(result: Result, run_id: str, out: Path | None) -> Path:
    """To the active run. Returns where the report can be opened."""
    result.run_id = run_id
    with tempfile.TemporaryDirectory() as folder:
        write_files(result, Path(folder))
        log_result(result, run_id)
        mlflow.log_artifacts(folder)
        if out is None and is_local_uri(artifacts := mlflow.get_artifact_uri()):
            return Path(local_file_uri_to_path(artifacts)) / REPORT
        out = output_folder(out or REPORTS_OF_REMOTE_STORES / run_id)
        for name in (RESULT, REPORT):
            shutil.copyfile(Path(folder) / name, out / name)
    return out / REPORT


def command(words: Sequence[str], resolved: Mapping[str, versions.VersionRef]) -> str:
    """The command as it is stored: aliases resolved, and names that may be a person's masked."""
    shown = [resolved[word].uri if word in resolved else word for word in words]
    for place, word in enumerate(words):
        option, joined, _ = word.partition("=")
        if joined and option in MASKED:
            shown[place] = f"{option}={MASKED[option]}"
        elif place and words[place - 1] in MASKED:
            shown[place] = MASKED[words[place - 1]]
    return without_credentials(shlex.join(["privaudit", *shown]))


def log_result(result: Result, run_id: str) -> None:
    points = [(f"cost.{name}", value, 0) for name, value in result.cost]
    points += [
        (f"performance.{name}", value, 0)
        for name, value in result.performance.items()
        if "_class_" not in name
    ]
    studies = {}
    for finding in result.findings:
        for name, estimate in finding.metrics.items():
            key = f"{finding.check}.{name}"
            points += [
                (key, estimate.value, 0),
                (f"{key}.low", estimate.low, 0),
                (f"{key}.high", estimate.high, 0),
            ]
        points += [
            (f"{finding.check}.{name}", value, 0)
            for name, value in finding.facts.items()
            if "epsilon" in name
        ]
        for attack in finding.attacks:
            points += [
                (f"attack.{attack.name}.{name}", found.value, 0)
                for name, found in attack.metrics.items()
            ]
            if attack.trials:
                points += [
                    (f"optuna.{attack.name}.best", best, step)
                    for step, best in enumerate(best_so_far(attack))
                ]
                studies[attack.name] = [trial.model_dump() for trial in attack.trials]
    now = int(result.created.timestamp() * 1000)
    metrics = [
        mlflow.entities.Metric(key, value, now, step)
        for key, value, step in points
        if value is not None
    ]
    mlflow.MlflowClient().log_batch(run_id, metrics=metrics)
    tracking.log_parameters("audit", result.provenance.settings)
    mlflow.set_tags({"privaudit.verdict": result.verdict, **versions.digest_tags(result)})
    if studies:
        mlflow.log_dict({"schema": 1, "studies": studies}, "optuna/trials.json")
