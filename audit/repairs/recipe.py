"""Recipes whose models come out repaired."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import pandas as pd

from privaudit.audit.compute.remote import anywhere
from privaudit.audit.data.records import Records
from privaudit.audit.flavors.clone import CloneRecipe
from privaudit.audit.models.native import Native
from privaudit.audit.repairs import templates
from privaudit.audit.repairs.edits import edits_among, with_edits
from privaudit.audit.repairs.withholding import blanked, pruned
from privaudit.audit.schema.repairs import FEWEST_USERS, Repair, RepairKind
from privaudit.audit.training.extended import ExtendedRecipe
from privaudit.audit.training.fingerprint import fingerprint
from privaudit.audit.training.recipe import Recipe, Run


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
        left_out, texts = self._columns(RepairKind.LEFT_OUT), self._columns(RepairKind.PRUNED)
        if texts:
            records, gone = pruned(records, texts)
            base = base.without(lambda word: str(word).lower() in gone)
        if left_out or texts:
            base = _with_template(base, records, left_out, FEWEST_USERS if texts else 1)
        if run.validation is not None:
            run = replace(run, validation=self.prepared(run.validation))
        native = base.fit(records, run)
        if left_out:  # every real value is now one that it never saw
            anywhere(templates.tolerate_all)(native.model)
        return with_edits(native, self.repairs) or native

    def _columns(self, kind: RepairKind) -> list[str]:
        return sorted({name for one in self.repairs if one.kind is kind for name in one.columns})


def _with_template(recipe: Recipe, records: Records, left_out: list[str], fewest: int) -> Recipe:
    """A recipe of clones with an estimator that drops those columns, and rarer words."""
    if isinstance(recipe, ExtendedRecipe):
        return replace(recipe, base=_with_template(recipe.base, records, left_out, fewest))
    if not isinstance(recipe, CloneRecipe) or not isinstance(records.inputs, pd.DataFrame):
        return recipe
    columns = list(records.inputs.columns)
    template = anywhere(templates.withholding)(recipe.template, columns, left_out, fewest)
    return replace(recipe, template=template)
