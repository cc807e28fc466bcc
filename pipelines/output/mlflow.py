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
from privaudit.audit.schema.options import options_in
from privaudit.audit.schema.result import Result
from privaudit.pipelines.config.request import Request
from privaudit.pipelines.data.readers.results import REPORT, RESULT
from privaudit.pipelines.output.files import output_folder, write_files
from privaudit.pipelines.registry.tags import VERDICT_TAG, digest_tags
from privaudit.pipelines.registry.tracking import OpenRun
from privaudit.pipelines.registry.versions import VersionRef

REPORTS_OF_REMOTE_STORES = Path("privaudit-reports")


def record(run: OpenRun, result: Result, out: Path | None) -> Path:
    """Log a result, and return where its report can be opened."""
    result.run_id = run.id
    with tempfile.TemporaryDirectory() as folder:
        write_files(result, Path(folder))
        log_result(run, result)
        run.client.log_artifacts(run.id, folder)
        artifacts = run.client.get_run(run.id).info.artifact_uri
        if out is None and is_local_uri(artifacts):
            return Path(local_file_uri_to_path(artifacts)) / REPORT
        out = output_folder(out or REPORTS_OF_REMOTE_STORES / run.id)
        for name in (RESULT, REPORT):
            shutil.copyfile(Path(folder) / name, out / name)
    return out / REPORT


def command(words: Sequence[str], resolved: Mapping[str, VersionRef]) -> str:
    """The command as it is stored: aliases resolved, and names that may be a person's masked."""
    masked = {one.flag: str(one.option.metavar) for one in options_in(Request) if one.option.masked}
    shown = [resolved[word].uri if word in resolved else word for word in words]
    for place, word in enumerate(words):
        option, joined, _ = word.partition("=")
        if joined and option in masked:
            shown[place] = f"{option}={masked[option]}"
        elif place and words[place - 1] in masked:
            shown[place] = masked[words[place - 1]]
    return without_credentials(shlex.join(["privaudit", *shown]))


def log_result(run: OpenRun, result: Result) -> None:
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
    run.client.log_batch(run.id, metrics=metrics)
    run.log_parameters("audit", result.provenance.settings)
    run.set_tags(
        {VERDICT_TAG: result.verdict} | ({} if result.erasure else digest_tags(result.model))
    )
    if studies:
        run.log_dict({"schema": 1, "studies": studies}, "optuna/trials.json")
