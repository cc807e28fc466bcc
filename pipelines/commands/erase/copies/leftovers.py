"""What the runs behind the affected weights left in MLflow: their files, and their other models.

No purge touches these. Each keeps the case open until it is gone or declared.
"""

import re
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from privaudit.audit.schema.erasure import Copy, Searched
from privaudit.audit.schema.wording import count
from privaudit.pipelines.commands.erase.cases.case import Watched
from privaudit.pipelines.commands.erase.cases.case_store import names_them
from privaudit.pipelines.commands.erase.copies.items import CopySearch, ListedCopy, gone
from privaudit.pipelines.commands.erase.search.matches import FolderStanding, judged
from privaudit.pipelines.commands.erase.search.survey import WeightsFolder
from privaudit.pipelines.data.readers.results import REPORT, RESULT
from privaudit.pipelines.registry import locations, tracking, versions
from privaudit.pipelines.registry.inventory import ListedRun
from privaudit.pipelines.registry.model_files import MLMODEL
from privaudit.pipelines.state.traces import Tracer, Traces

# Such a file may have been fitted to the records without keeping a value of them.
FITTED = re.compile(
    r".*\.(bin|cbm|ckpt|gguf|h5|joblib|keras|lgb|onnx|pb|pickle|pkl|pt|pt2|pth|safetensors|skops"
    r"|tflite|ubj|xgb)(\.(gz|bz2|xz|z|zip))?",
    re.IGNORECASE,
)
# What privaudit logs to a run. It has pseudonyms and aggregates only.
OURS = (versions.LINEAGE_FOLDER, RESULT, REPORT, "performance", tracking.VALIDATION_LOG)
NAMES_SHOWN = 5


class Leftovers:
    def __init__(self, look: CopySearch, traces: dict[str, Traces]) -> None:
        """`traces` are by file. They last for a command, which may look several times."""
        self.look, self.case, self.inventory = look, look.case, look.surveyor.inventory
        self.people, self.traces = look.case.people, traces
        self.tracer = Tracer(self.people, look.search.key)
        self.watched = {one.location: one.listed for one in self.case.watched}
        self.listed, self.trials = dict[str, ListedCopy](), set(self.case.trials)
        self.models_searched = self.untraced = 0
        affected = {one.location for one in self.case.weights}
        rest = [
            one
            for one in judged(look.search, self.people, self.case)
            if one.folder.location not in affected and one.folder.part_of is None
        ]
        untraced = [
            one
            for one in rest
            if one.standing == "unknown"
            and not (one.folder.live and one.name)  # the case lists that as an unknown version
        ]
        makers = [set(one.run_ids) for one in self.case.weights]
        makers += [one.folder.run_ids for one in untraced if one.name]
        self.seeds = set(self.case.runs).union(*makers)
        self.runs = related(self.seeds, self.inventory.runs)
        self._list_holders([one.folder for one in rest if one.standing == "holds"])
        self._list_clean([one for one in rest if one.standing == "clean" and one.name])
        self._list_models(untraced)
        self.runs |= {run.id for run in self.inventory.runs.values() if run.root in self.watched}
        self._list_artifacts()

    def items(self) -> list[ListedCopy]:
        return [*self.listed.values(), *self._no_longer_listed()]

    def fields(self) -> dict[str, Any]:
        """What was listed and searched, as fields of the case."""
        folders, watched = self.look.search.folders, dict(self.watched)
        watched |= {location: item.copy for location, item in self.listed.items()}
        unlisted = [self.inventory.files(run.root) is None for run in self.inventory.runs.values()]
        searched = Searched(
            versions=sum(len(folder.live) for folder in folders),
            unregistered=sum(not folder.live and folder.part_of is None for folder in folders),
            compared=sum(folder.digests is not None for folder in folders),
            runs=len(self.runs),
            models=self.models_searched,
            untraced=self.untraced,
            unreachable=sum(unlisted) + sum(not folder.files for folder in folders if folder.live),
            by_values=self.people.has_values,
        )
        return {
            "runs": sorted(self.seeds),
            "trials": sorted(self.trials),
            "watched": [Watched(location=at, listed=copy) for at, copy in watched.items()],
            "searched": searched,
        }

    def _list_holders(self, folders: list[WeightsFolder]) -> None:
        """List related models that hold the people. A registered one counts only if met before."""
        for folder in folders:
            is_related = not folder.live and not self.runs.isdisjoint(folder.run_ids)
            if is_related or folder.location in {*self.watched, *self.trials}:
                note = "By its lineage it was trained on the records. Delete its files."
                self._list_model(folder, note, found=True)

    def _list_clean(self, clean: list[FolderStanding]) -> None:
        """List clean models with the people's values, as in categories or an input example."""
        searched = {one.digest for one in self.case.replacements}
        for folder in (one.folder for one in clean if self.people.go_by_id(one.name)):
            is_due = self.look.surveyor.thorough or folder.location in self.watched
            if not is_due or (folder.digests and folder.digests.files in searched):
                continue
            if found := self._search(folder.location, folder.own)[0]:
                note = (
                    "It was trained without the records, but the person's values are in "
                    f"{self._named(found)}. Delete its files."
                )
                self._list_model(folder, note, found=True)

    def _list_models(self, untraced: list[FolderStanding]) -> None:
        """List the models without lineage of related runs. One that only shares an experiment with
        them is searched by a thorough look, and listed if the people are found in it."""
        runs, family = self.inventory.runs, set(self.runs)
        experiments = {runs[one].experiment for one in family}
        for one in untraced:
            folder, why = one.folder, None
            is_near = any(runs[run].experiment in experiments for run in folder.run_ids & set(runs))
            if one.name:
                why = f"It is a deleted version of {one.name}, or a copy of one."
            elif not family.isdisjoint(folder.run_ids):
                why = "It comes from the same training as an affected version."
            elif folder.live and folder.location in self.trials:
                why = "It is an earlier trial that has been registered since."
            elif folder.location in self.watched:
                why = "An earlier search tied it to this case."
            elif folder.live or not is_near:
                continue
            elif not self.look.surveyor.thorough:
                self.untraced += 1
                continue
            found, _ = self._search(folder.location, folder.own)
            self.models_searched += 1
            if found or why is not None:
                self._list_model(folder, self._note(folder, why, found), found=bool(found))
                self.runs |= folder.run_ids & set(runs)
            else:
                self.trials.add(folder.location)
                self.untraced += 1

    def _note(self, folder: WeightsFolder, why: str | None, found: list[str]) -> str:
        shown = f"The person's values are in {self._named(found)}." if found else ""
        shown = shown or "It has no lineage to show whether it was trained on the records."
        step = "Attach its lineage, or delete it." if folder.live else "Delete its files."
        return " ".join(filter(None, (why, shown, step)))

    def _list_model(self, folder: WeightsFolder, note: str, *, found: bool) -> None:
        what, place = "An unregistered model", folder.location
        if folder.live:  # a word that was given before it was registered is not about this
            what = f"The model {folder.live[0].version}"
            place = folder.live[0].version.uri
        elif (model_id := locations.model_id(folder.location)) is not None:
            what = f"The logged model {self._name_of(model_id)}"
        elif folder.run_ids:
            what = f"A model among the files of run {min(folder.run_ids)}"
        copy = self.look.copy("model", folder.location, what, "yours" if found else "unknown", note)
        self.look.saw(folder.location)
        self.listed[folder.location] = self.look.unless_declared(copy, [place], found=found)

    def _list_artifacts(self) -> None:
        of_models = {
            locations.join(folder.location, name)
            for folder in self.look.search.folders
            if MLMODEL in folder.own and not self.runs.isdisjoint(folder.run_ids)
            for name in folder.own
        }
        for run in (self.inventory.runs[one] for one in sorted(self.runs)):
            if run.root in self.listed and self.listed[run.root].copy.remains:
                continue  # as a model that lies at its top, which a word on the rest must not hide
            what = f"Files of run {run.id}"
            copy = self.look.copy("artifacts", run.root, what, "unknown")
            if (files := self.inventory.files(run.root)) is None:
                self.listed[run.root] = self.look.missing(copy, run.root, listed=False)
                continue
            names = [
                name
                for name in files
                if locations.join(run.root, name) not in of_models
                and not (run.is_ours and name.partition("/")[0] in OURS)
            ]
            found, unread = self._search(run.root, names)
            fitted = filter(FITTED.fullmatch, names)
            if (unsure := sorted({*unread, *fitted} - set(found))) or found:
                self.listed[run.root] = self._artifacts(copy, run, found, unsure)

    def _artifacts(
        self, copy: Copy, run: ListedRun, found: list[str], unsure: list[str]
    ) -> ListedCopy:
        notes = [f"The person's values are in {self._named(found)}."] * bool(found)
        if unsure:
            notes.append(f"No search can show that {self._named(unsure)} owes nothing to them.")
        copy.state = "yours" if found else "unknown"
        copy.note = " ".join([*notes, "Delete those files."])
        self.look.saw(run.root)
        places = [locations.join(run.root, name) for name in (*found, *unsure)]
        return self.look.unless_declared(copy, places, found=bool(found))

    def _no_longer_listed(self) -> Iterator[ListedCopy]:
        searched = {self.inventory.runs[one].root for one in self.runs}
        surveyed = {folder.location for folder in self.look.search.folders}
        for location, copy in self.watched.items():
            if location in self.listed:
                continue
            files = self.inventory.files(location)
            if not files:
                yield self.look.missing(copy, location, listed=files is not None)
            elif copy.kind == "artifacts" and location in searched:
                yield gone(copy)
            elif location not in surveyed:  # one that is has a lineage by now, or is a version
                left = {"state": "unknown", "note": "Some of its files are left. Delete them."}
                yield self.look.unless_declared(copy.model_copy(update=left), [location])

    def _search(self, location: str, names: Collection[str]) -> tuple[list[str], list[str]]:
        """The files in which the people are found, and those that cannot be searched."""
        places = {name: locations.join(location, name) for name in sorted(names)}
        for name, place in places.items():
            if place not in self.traces:
                with tempfile.TemporaryDirectory(dir=self.look.surveyor.scratch) as scratch:
                    folder = locations.fetch(self.inventory.client, location, [name], Path(scratch))
                    self.traces[place] = self.tracer.search(folder / name)
        return (
            [name for name, place in places.items() if self.traces[place].found],
            [name for name, place in places.items() if self.traces[place].unread],
        )

    def _name_of(self, model_id: str) -> str:
        names = [one.name for one in self.inventory.logged_models if one.model_id == model_id]
        return f"{names[0]} ({model_id})" if names and self._can_show(names[0]) else model_id

    def _named(self, names: list[str]) -> str:
        shown = list(filter(self._can_show, names))[:NAMES_SHOWN]
        if rest := len(names) - len(shown):
            shown.append(count(rest, "further file" if shown else "file"))
        return ", ".join(shown)

    def _can_show(self, name: str) -> bool:
        has_id = names_them(name, self.people.known, self.look.search.key)
        return not has_id and not any(map(self.tracer.is_in, name.split("/")))


def related(seeds: set[str], runs: dict[str, ListedRun]) -> set[str]:
    """The runs that share an outermost parent with one of `seeds`, or the data of its training."""

    def top(run: ListedRun) -> str:
        above = [run.id]
        while (parent := runs[above[-1]].parent) in runs and parent not in above:
            above.append(str(parent))
        return above[-1]

    families = defaultdict(set)
    for run in runs.values():
        families[top(run)].add(run.id)
    known = [runs[one] for one in seeds if one in runs]
    datasets = {digest for run in known for digest in run.datasets}
    known += [run for run in runs.values() if not datasets.isdisjoint(run.datasets)]
    return {one for run in known for one in families[top(run)]}
