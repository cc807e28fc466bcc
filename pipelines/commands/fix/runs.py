"""A fix in MLflow: its run, a nested run for each trial, and the count of its attempts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from privaudit.audit.schema.fix import FixTrial
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.pipelines.commands.fix.original import Original
from privaudit.pipelines.registry import tracking
from privaudit.pipelines.registry.tags import (
    ATTEMPT_TAG,
    FIX_OF_TAG,
    KIND_TAG,
    SEARCH_TAG,
    TRIAL_TAG,
    WEIGHTS_TAG,
)
from privaudit.pipelines.registry.tracking import OpenRun


@dataclass(frozen=True)
class FixRun:
    run: OpenRun
    experiment: str
    trials: dict[int, str]  # their runs
    attempts: dict[str, int]  # on the same non-members, by weights and settings, in any run

    def log_trial(self, trial: FixTrial, measure: str) -> None:
        """Log its parameters and figures. It has no artifact."""
        client = self.run.client
        if trial.number not in self.trials:
            tags = {MLFLOW_PARENT_RUN_ID: self.run.id, KIND_TAG: "trial"}
            tags |= {TRIAL_TAG: str(trial.number)}
            made = client.create_run(self.experiment, None, tags, f"trial {trial.number}")
            self.trials[trial.number] = run_id = str(made.info.run_id)
            client.set_terminated(run_id, "FAILED" if trial.state == "failed" else "FINISHED")
            OpenRun(client, run_id).log_parameters("fix", trial.changes)
        figures = {measure: trial.quality, "risk": trial.risk}
        for check, own in trial.figures.items():
            figures |= {f"{check}.{name}": value for name, value in own.items()}
        nested = OpenRun(client, self.trials[trial.number])
        nested.log_metrics({k: one for k, one in figures.items() if one is not None}, trial.models)

    def attempt(self, audited: str) -> int:
        """The attempt's number. Only the same weights under the same settings are no new one."""
        if audited not in self.attempts:
            self.attempts[audited] = max(self.attempts.values(), default=0) + 1
            self.run.set_tags({f"{ATTEMPT_TAG}.{audited}": str(self.attempts[audited])})
        return self.attempts[audited]


@contextmanager
def fix_run(original: Original) -> Iterator[FixRun]:
    """Open a run, or go on with that of the same search, if it was stopped."""
    workspace, context, job = original.workspace, original.context, original.request.job
    client, info, key = workspace.client, original.model.info, workspace.key
    asked = np.sort(context.non_members.contents).tobytes()
    of = key.digest(fingerprint(info.weights_digest or info.digest, asked))
    settings = (job.audit.model_dump(), job.fix.model_dump(exclude={"timeout"}))
    recipe = context.recipe and context.recipe.fingerprint
    search = key.digest(
        fingerprint(original.members.digest, recipe, context.policy.model_dump(), settings)
    )
    tracking.close_abandoned(workspace)
    earlier = client.runs(f"tags.`{FIX_OF_TAG}` = '{of}'")
    stopped = (
        one.info.run_id
        for one in earlier
        if one.data.tags.get(SEARCH_TAG) == search
        and one.info.status in ("KILLED", "FAILED")
        and one.info.lifecycle_stage == "active"
        and WEIGHTS_TAG not in one.data.tags
    )
    again = None if workspace.given_runs else next(stopped, None)
    attempts = {
        tag.removeprefix(f"{ATTEMPT_TAG}."): int(number)
        for one in earlier
        for tag, number in one.data.tags.items()
        if tag.startswith(f"{ATTEMPT_TAG}.")
    }
    with tracking.run(workspace, f"fix {original.model.version}", "fix", again) as run:
        run.set_tags({FIX_OF_TAG: of, SEARCH_TAG: search})
        nested = client.runs(f"tags.`{MLFLOW_PARENT_RUN_ID}` = '{run.id}'") if again else []
        trials = {
            int(one.data.tags[TRIAL_TAG]): str(one.info.run_id)
            for one in nested
            if TRIAL_TAG in one.data.tags and one.info.lifecycle_stage == "active"
        }
        yield FixRun(run, client.get_run(run.id).info.experiment_id, trials, attempts)
