"""A version, opened: its files, its model, its lineage and its recipe."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mlflow.environment_variables import MLFLOW_ALLOW_MODEL_CODE_EXECUTION

from privaudit.audit.checks.membership.plan import REFERENCES
from privaudit.audit.compute.executor import Executor, Needs
from privaudit.audit.compute.imports import path_with, use_path
from privaudit.audit.compute.portable import serving
from privaudit.audit.data.records import Records
from privaudit.audit.schema.doubts import Doubt
from privaudit.audit.schema.errors import ServiceError, described
from privaudit.audit.schema.fix import Fixed
from privaudit.audit.schema.result import ModelInfo
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.recipe import Recipe
from privaudit.pipelines.config.job import Job
from privaudit.pipelines.config.recipes import (
    RecipeFile,
    files_of_recipe,
    in_shards,
    load_recipe,
    recipe_of,
)
from privaudit.pipelines.registry import versions
from privaudit.pipelines.registry.as_served import load_as_served
from privaudit.pipelines.registry.digests import model_info
from privaudit.pipelines.registry.loading import LoadedModel
from privaudit.pipelines.registry.outside_weights import outside_weights
from privaudit.pipelines.registry.versions import VersionRef
from privaudit.pipelines.state.environments import Environments
from privaudit.pipelines.state.lineage import Lineage
from privaudit.pipelines.state.pseudonyms import Key
from privaudit.pipelines.state.workspace import Workspace

log = logging.getLogger("privaudit")
TRAINING_LIBRARIES = ("sklearn", "xgboost", "lightgbm", "catboost", "torch")
TORCH_WEIGHTS = (".pt2", ".pth", ".safetensors")


@dataclass(frozen=True, kw_only=True)
class ModelVersion(LoadedModel):
    version: VersionRef
    info: ModelInfo
    lineage: Lineage | None
    notes: list[str]
    files: Path
    doubts: list[Doubt]

    @property
    def facts(self) -> dict[str, str]:
        """What a result says of the libraries that the model was logged and run under."""
        found = {
            "Logged under": ", ".join(map(str, self.differences)),
            "Model ran under": self.ran_under,
        }
        return {name: value for name, value in found.items() if value}

    def lineage_under(self, key: Key) -> Lineage | None:
        digests = self.info.digest, self.info.weights_digest
        return self.lineage if self.lineage and self.lineage.is_trusted(key, *digests) else None

    def refined(self, records: Records, workspace: Workspace) -> Records:
        """The records as `native` takes them."""
        if self.backbone is None:
            return records
        return self.backbone.features(records, workspace.store, workspace.progress)

    def recipe(self, job: Job, task: Task, *, as_trained: bool = False) -> Recipe | None:
        """The user's recipe, or else the logged one: as it turned out, unless `as_trained`.

        From now on imports find the modules to train with: the recipe's, or else the model's.
        """
        use_path(path_with(self.imports_from))
        fixed = self.fixed_under(job, as_trained=as_trained)
        if fixed is not None and fixed.from_model:
            return None
        recipe = self._updated(self._first_recipe(job, task, as_trained))
        if recipe is None or fixed is None:
            return recipe
        from privaudit.audit.fixing.recipe import as_fixed  # it loads the checks

        return as_fixed(recipe, fixed)

    @property
    def fixed(self) -> Fixed | None:
        return self.lineage.manifest.fixed if self.lineage else None

    def fixed_under(self, job: Job, *, as_trained: bool) -> Fixed | None:
        """What is left of its fix where the job has a model of its own.

        An audit is often repeated with the recipe from before the fix, which has no say then.
        """
        if self.lineage is None or self.fixed is None:
            return None
        if job.model is None or job.model == self.lineage.manifest.job.model:
            return self.fixed
        if self.fixed.from_model and not as_trained:
            return self.fixed
        changes = self.fixed.changes if job.model.recipe and not self.fixed.from_model else {}
        return self.fixed.model_copy(update={"changes": changes, "from_model": False})

    @property
    def own_recipe(self) -> Callable[[Predictor, Records], Recipe | None] | None:
        """What reads the recipe off it, if it is a fixed version."""
        if self.fixed is None:
            return None
        from privaudit.audit.fixing.recipe import fixed_own_recipe

        return partial(fixed_own_recipe, self.fixed)

    def _updated(self, first: Recipe | None) -> Recipe | None:
        if first is None or self.lineage is None:
            return first
        if not (steps := self.lineage.manifest.job.data.updates):
            return first
        from privaudit.audit.training.updates import UpdatedRecipe  # it loads torch

        total = max(len(self.lineage.of("members")), sum(step.count for step in steps) + 1)
        return UpdatedRecipe(first, steps, [step.count / total for step in steps])

    def _first_recipe(self, job: Job, task: Task, as_trained: bool) -> Recipe | None:
        spec, manifest = job.model, self.lineage and self.lineage.manifest
        layout = manifest.job if manifest and not job.shards else job
        if spec is not None and spec.recipe is not None:
            return in_shards(self._recipe_file(spec.recipe).recipe(task), layout)
        if manifest and spec in (None, manifest.job.model):
            spec = manifest.references
            if as_trained and spec is not None and spec.recipe is None:
                spec = manifest.job.model
        if spec is None:
            return None
        if spec.recipe is None:
            return in_shards(recipe_of(spec, task, self.backbone is not None), layout)
        if not MLFLOW_ALLOW_MODEL_CODE_EXECUTION.get():  # a logged recipe is code too
            return None
        return in_shards(self._recipe_file(str(self.code / spec.recipe)).recipe(task), layout)

    def _recipe_file(self, spec: str) -> RecipeFile:
        """A recipe, imported where the model runs. If it cannot be there, it trains here."""
        path, _, name = spec.rpartition(":")
        if self.worker is not None and (file := Path(path).resolve()).is_file():
            try:
                function = self.worker.call(serving.recipe_function, str(file), name)
                return RecipeFile(function, name, {one: one for one in files_of_recipe(file)})
            except ServiceError:
                raise
            except Exception as error:
                log.warning(
                    "The recipe cannot be used in the model's own environment (%s), so it trains "
                    "under the libraries of privaudit.",
                    described(error),
                )
        return load_recipe(spec, self.imports_from)


def open_version(
    version: VersionRef,
    folder: Path,
    device: str | None,
    executor: Executor | None = None,
    *,
    needs_answers: bool = True,
    environments: Environments | None = None,
) -> ModelVersion:
    """Download and load a version. The `executor`'s workers start meanwhile.

    Without `environments` it runs here, as it must if a later model is to be made from it.
    """
    files = versions.download(version, folder)
    has_references = not any(files.rglob("generation_config.json"))
    if executor is not None and has_references:
        torch = any(path.suffix in TORCH_WEIGHTS for path in files.rglob("*"))
        executor.prepare(REFERENCES, Needs(torch), is_urgent=torch)
    info = model_info(version.name, version.number, files)
    loaded, doubts = load_as_served(files, device, needs_answers, environments)
    if executor is not None and loaded.worker is not None:
        libraries = loaded.worker.call(serving.imported, TRAINING_LIBRARIES)
        executor.prime(partial(loaded.worker.environment.start, ["pandas", *libraries]))
    notes = [doubt.reason for doubt in doubts]
    lineage = versions.fetch_lineage(version)
    if lineage is not None and not lineage.is_of(info.digest, info.weights_digest):
        lineage = None
        notes.append(
            "The version's files changed after training, so its lineage and recipe were not used."
        )
    if outside := outside_weights(files):
        notes.append(outside.warning)
        if not outside.is_base:  # an adapter's base learned nothing from the members
            remedy = "Log the model with its weights, with save_pretrained=True, and audit that."
            doubts.append(Doubt(outside.warning, remedy, "unexamined"))
    return ModelVersion(
        **vars(loaded),
        version=version,
        info=info,
        lineage=lineage,
        notes=notes,
        files=files,
        doubts=doubts,
    )
