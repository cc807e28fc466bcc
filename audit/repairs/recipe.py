"""Recipes whose models come out repaired."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import pandas as pd

from privaudit.audit.compute.remote import anywhere
from privaudit.audit.data.records import Records
from privaudit.audit.flavors.clone import CloneRecipe
from privaudit.audit.flavors.wrapper import WrapperRecipe
from privaudit.audit.models.native import Native
from privaudit.audit.repairs import templates
from privaudit.audit.repairs.edits import edits_among, with_edits
from privaudit.audit.repairs.withholding import blanked, pruned
from privaudit.audit.schema.repairs import FEWEST_USERS, Repair, RepairKind
from privaudit.audit.training.extended import ExtendedRecipe
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.recipe import Recipe, Run

FEW = 50  # records, which show what columns a recipe hands on


def repaired(recipe: Recipe, repairs: Sequence[Repair]) -> Recipe:
    """The recipe whose models have the repairs, but for those of files."""
    own = (*(one for one in repairs if one.retrains), *edits_among(repairs))
    return recipe.around(partial(RepairedRecipe, repairs=own)) if own else recipe


@dataclass(frozen=True)
class RepairedRecipe(ExtendedRecipe):
    repairs: tuple[Repair, ...]

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.base.fingerprint, [one.model_dump_json() for one in self.repairs])

    def prepared(self, records: Records) -> Records:
        """The texts are pruned only in `fit`: a vocabulary passes over the words that it lacks."""
        return blanked(records, self._columns(RepairKind.LEFT_OUT))

    def fit(self, records: Records, run: Run) -> Native:
        base, records = self.base, self.prepared(records)
        if texts := self._columns(RepairKind.PRUNED):
            records, gone = pruned(records, texts)
            base = base.without(lambda word: str(word).lower() in gone)
        if any(one.retrains for one in self.repairs):
            base = self._withholding(base, records)
        if run.validation is not None:
            run = replace(run, validation=self.prepared(run.validation))
        native = base.fit(records, run)
        if self._columns(RepairKind.LEFT_OUT):  # every real value is now one that it never saw
            anywhere(templates.tolerate_all)(native.model)
        return with_edits(native, self.repairs) or native

    def _columns(self, kind: RepairKind) -> list[str]:
        return sorted({name for one in self.repairs if one.kind is kind for name in one.columns})

    def _withholding(self, recipe: Recipe, records: Records) -> Recipe:
        """The recipe with estimators that drop the columns and the rare words themselves.

        A column of one value would serve as an intercept, which real values then lack.
        """
        if isinstance(recipe, ExtendedRecipe):
            given = recipe.prepared(records.sample(FEW))
            return replace(recipe, base=self._withholding(recipe.base, given))
        if isinstance(recipe, WrapperRecipe):
            own = tuple(one for one in self.repairs if one.retrains)
            models = {
                place: replace(one, recipe=RepairedRecipe(one.recipe, own))
                for place, one in recipe.models.items()
                if not one.stays_sparse  # which has no columns and no texts
            }
            return replace(recipe, models=recipe.models | models)
        if not isinstance(recipe, CloneRecipe) or not isinstance(records.inputs, pd.DataFrame):
            return recipe
        columns = list(records.inputs.columns)
        left_out = [name for name in self._columns(RepairKind.LEFT_OUT) if name in columns]
        fewest = FEWEST_USERS if self._columns(RepairKind.PRUNED) else 1
        template = anywhere(templates.withholding)(recipe.template, columns, left_out, fewest)
        return replace(recipe, template=template)
