"""Models that a check trains: on every core, and only once."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from privaudit.audit.compute.executor import Needs
from privaudit.audit.data.records import Inputs, Records, join, probe
from privaudit.audit.flavors.clone import tolerate_new_categories
from privaudit.audit.inference.context import Context
from privaudit.audit.models.recorded import has_tickets, to_train_on, without_tickets
from privaudit.audit.tasks.predictor import Predictor
from privaudit.audit.training.recipe import Recipe, Run

Arrays = Mapping[str, np.ndarray]


def run_cached(
    context: Context,
    step: str,
    jobs: "Mapping[str, partial[Arrays]]",
    seen: Sequence[Records],
    *,
    torch: bool,
    are_references: bool = True,
    here: bool = False,
) -> list[Arrays]:
    """What each job gives, from the cache if that has its key. The jobs read the records `seen`.

    With `here`, they run one by one in this process.
    """
    found = {key: entry for key in jobs if (entry := context.cache.get(key)) is not None}
    context.references["reused"] += len(found) * are_references
    if missing := [key for key in jobs if key not in found]:
        everyone = seen[0] if len(seen) == 1 else join(seen)

        def done(position: int, arrays: Arrays) -> None:
            context.cache.put(missing[position], arrays, everyone)
            found[missing[position]] = arrays
            context.references["trained"] += are_references
            context.progress(step, len(found), len(jobs))

        context.progress(step, len(found), len(jobs))
        if here:
            for position, key in enumerate(missing):
                done(position, jobs[key]())
        else:
            with context.workers() as executor:
                needs = Needs.of(torch, everyone, context.settings.device)
                executor.run([jobs[key] for key in missing], done, needs)
    return [found[key] for key in jobs]


def stand_in(recipe: Recipe, records: Records, run: Run, asked: Inputs) -> Predictor:
    """A model by the recipe, ready to be asked about records like those."""
    with warnings.catch_warnings(action="ignore"):  # the recipe would warn once for each model
        native = recipe.fit(to_train_on(records), run)
        native = native.taking(without_tickets) if has_tickets(records) else native
        tolerate_new_categories(native.model)
        sample = probe(records.inputs)
        native = recipe.task.oriented(native, sample, records.labels[: len(sample)])
        return recipe.task.bind(native, asked)
