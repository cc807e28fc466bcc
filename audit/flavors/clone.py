"""References as clones of a scikit-learn estimator."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from privaudit.audit.compute.remote import anywhere
from privaudit.audit.data.labels import positions
from privaudit.audit.data.records import Records, in_memory
from privaudit.audit.flavors import cloning
from privaudit.audit.flavors.flavor import adapt
from privaudit.audit.flavors.spaces.estimators import space_of
from privaudit.audit.models.categories import with_own_categories
from privaudit.audit.models.estimators import has_xgboost
from privaudit.audit.models.native import Native
from privaudit.audit.schema.settings import Release
from privaudit.audit.tasks.task import Task
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.recipe import Recipe, Run
from privaudit.audit.training.space import Changes, SearchSpace

RARE = 6  # five folds need five rows of a class, and SMOTE's five neighbours need six
tolerate_new_categories = anywhere(cloning.tolerate_new_categories)


@dataclass(frozen=True)
class CloneRecipe(Recipe):
    template: Any
    task: Task
    own_classes: tuple[Any, ...]  # the estimator's names for the task's classes
    takes_table: bool
    is_guess: bool = False
    with_search: Any = None  # the template with its parameter searches, if it had any

    @classmethod
    def of(cls, native: Native, task: Task) -> "CloneRecipe | None":
        """The recipe that clones the model, or None if a clone would not start afresh."""
        model, template_of = native.model, anywhere(cloning.template_of)
        if (template := template_of(model)) is None:
            return None
        own = task.classes
        if native.classes is not None and task.classes:
            names = dict(zip(native.classes, adapt(model).classes or native.classes, strict=True))
            own = tuple(names.get(label, label) for label in task.classes)
        elif anywhere(has_xgboost)(template):  # it takes only numbers, whatever the files say
            own = tuple(range(len(own)))
        takes_table = native.columns is not None or not hasattr(model, "n_features_in_")
        with_search = (
            template_of(model, whole=True) if anywhere(cloning.has_search)(model) else None
        )
        is_guess = anywhere(cloning.has_prefit_part)(model)
        return cls(template, task, own, takes_table, is_guess, with_search)

    @property
    def description(self) -> str:
        refitted = ", in which the parts that were fitted beforehand are trained too"
        return "clones of the estimator" + refitted * self.is_guess

    def whole(self) -> "CloneRecipe":
        if self.with_search is None:
            return self
        return replace(self, template=self.with_search, with_search=None)

    @property
    def is_quick(self) -> bool:
        return anywhere(cloning.is_quick)(self.template)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.template, self.own_classes, self.takes_table)

    def without(self, unwanted: Callable[[object], bool]) -> "CloneRecipe":
        """The recipe without those values in the categories and vocabularies that it was given."""
        template = copy.deepcopy(self.template)
        for name, given in template.get_params().items():
            last = name.rpartition("__")[2]
            if last == "categories" and isinstance(given, list | tuple):
                kept = [[one for one in column if not unwanted(one)] for column in given]
                if list(map(len, kept)) != list(map(len, given)):
                    template.set_params(**{name: kept})
            elif last == "vocabulary" and given is not None and any(map(unwanted, given)):
                words = sorted(given, key=given.__getitem__) if isinstance(given, dict) else given
                template.set_params(**{name: [one for one in words if not unwanted(one)]})
        return replace(self, template=template)

    def space(self, records: Records, release: Release) -> SearchSpace | None:
        return space_of(self.template, records, self.task, release)

    def changed(self, changes: Changes) -> "CloneRecipe":
        if not changes:
            return self
        template = anywhere(cloning.with_parameters)(self.template, dict(changes))
        return replace(self, template=template, with_search=None)

    def lines(self, changes: Changes) -> list[str]:
        return ["model.set_params(", *(f"    {line}" for line in super().lines(changes)), ")"]

    def fit(self, records: Records, run: Run) -> Native:
        targets = self.task.targets(records.labels)
        if not self.task.classes or targets.ndim > 1:
            return self._fit(records, targets, run.seed)
        try:
            return self._fit_classes(records, targets, run.seed)
        except ValueError:
            # An estimator that splits its data by class refuses a class of a few rows.
            if (common := np.bincount(targets)[targets] >= RARE).all():
                raise
            return self._fit_classes(records.take(common), targets[common], run.seed)

    def _fit_classes(self, records: Records, targets: np.ndarray, seed: int) -> Native:
        present, own = np.unique(targets), np.asarray(self.own_classes)
        is_numbered = set(self.own_classes) == set(range(len(own)))
        if is_numbered and anywhere(has_xgboost)(self.template):  # it wants no gap
            own[present] = np.arange(len(present))
        native = self._fit(records, own[targets], seed)
        order = present[np.argsort(own[present])]
        if native.classes is not None:  # CatBoost may be told their order
            order = present[positions(own[present].tolist(), native.classes)]
        return native.renamed(tuple(self.task.classes[place] for place in order))

    def _fit(self, records: Records, targets: np.ndarray, seed: int) -> Native:
        inputs = in_memory(records.inputs) if self.takes_table else np.asarray(records.inputs)
        model = anywhere(cloning.fit_clone)(self.template, inputs, targets, seed, records.weights)
        return with_own_categories(adapt(model), inputs)
