"""Every audit and verification on record, found by the weights that it was of."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import mlflow
from mlflow.exceptions import MlflowException

from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.policy import CHECK_NAMES, Policy
from privaudit.audit.schema.result import ModelInfo, Result
from privaudit.pipelines.registry import versions
from privaudit.pipelines.registry.digests import weights_digest
from privaudit.pipelines.state.store import Store

OLDEST_TRUSTED = (0, 3)  # earlier releases passed models that they had not fully examined


@dataclass(frozen=True)
class RecordedAudit:
    """An audit or a verification, as its run has it."""

    run: Any

    @property
    def run_id(self) -> str:
        return str(self.run.info.run_id)

    @cached_property
    def tags(self) -> dict[str, str]:
        return dict(self.run.data.tags)

    @property
    def verdict(self) -> str:
        return self.tags[versions.VERDICT_TAG]

    @cached_property
    def result(self) -> Result | None:
        """None if its file is gone."""
        return versions.result_of(self.run)

    @property
    def can_pass(self) -> bool:
        """A deleted run still counts against a model, but no longer for it."""
        return self.is_active and self.result is not None and is_recent(self.result)

    @property
    def is_active(self) -> bool:
        return bool(self.run.info.lifecycle_stage == "active")


def is_recent(result: Result) -> bool:
    release = str(result.provenance.facts.get("privaudit", "0.0")).split(".")
    return result.kind != "audit" or tuple(map(int, release[:2])) >= OLDEST_TRUSTED


def identify(version: versions.VersionRef, store: Store) -> ModelInfo:
    """By the files that the version has now."""
    with store.scratch() as folder:
        files = versions.download(version, folder)
        return ModelInfo(
            name=version.name,
            version=version.number,
            digest=versions.digest(files),
            weights_digest=weights_digest(files),
        )


class Audits:
    """Those of the tracking server, the oldest first, less those that were withdrawn."""

    def __init__(self, store: Store) -> None:
        self.store, self.withdrawn = store, versions.withdrawn()
        runs = versions.search_runs(f"tags.`{versions.VERDICT_TAG}` != ''")
        self._all = {
            run.info.run_id: RecordedAudit(run)
            for run in reversed(runs)
            if run.data.tags.get("privaudit.kind") != "erasure"
        }
        self._standing = [one for one in self._all.values() if one.run_id not in self.withdrawn]
        self._digests: dict[str, tuple[str | None, str | None]] = {}

    def latest(self, version: versions.VersionRef, kind: str) -> RecordedAudit | None:
        """Of that very version."""
        key = version.key
        return next((one for one in reversed(self._standing) if one.tags.get(kind) == key), None)

    def of(self, version: versions.VersionRef, model: ModelInfo) -> list[RecordedAudit]:
        """Of these files or the same weights, under any name."""
        found = []
        for one in self._standing:
            digest, weights = self.digests(one)
            unread = digest is None and version.key in one.tags.values()
            if unread or digest == model.digest or (weights and weights == model.weights_digest):
                found.append(one)
        return found

    def lost(self, version: versions.VersionRef) -> dict[str, str]:
        """The verdicts, by run, that the version remembers and whose runs were deleted for good."""
        return {
            run_id: verdict
            for run_id, verdict in versions.noted_verdicts(version).items()
            if run_id not in self._all and run_id not in self.withdrawn
        }

    def digests(self, one: RecordedAudit) -> tuple[str | None, str | None]:
        """Of the files and of the weights. Runs of release 0.2.0 get their tags here, once."""
        if (digest := one.tags.get(versions.DIGEST_TAG)) is not None:
            return digest, one.tags.get(versions.WEIGHTS_DIGEST_TAG)
        if one.run_id not in self._digests:
            self._digests[one.run_id] = self._untagged(one)
        return self._digests[one.run_id]

    def _untagged(self, one: RecordedAudit) -> tuple[str | None, str | None]:
        if (result := one.result) is None:
            return None, None
        model = result.model
        may_object = result.verdict != "pass" or result.policy.looser_than(
            Policy.default(), CHECK_NAMES
        )
        if may_object and model.version is not None and model.weights_digest is None:
            with suppress(InputError):  # the version has been deleted
                version = versions.resolve(f"models:/{model.name}/{model.version}")
                now = identify(version, self.store)
                model = now if now.digest == model.digest else model
        with suppress(MlflowException):  # a deleted run, or one that we may only read
            for name, value in versions.digest_tags(
                result.model_copy(update={"model": model})
            ).items():
                mlflow.MlflowClient().set_tag(one.run_id, name, value)
        return model.digest, model.weights_digest
