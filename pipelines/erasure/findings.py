"""What a search found, as the fields of a case."""

from dataclasses import replace
from typing import Any

import numpy as np

from privaudit.audit.erasure import Listed
from privaudit.pipelines.erasure.case import Case, Weights, stored
from privaudit.pipelines.erasure.people import People
from privaudit.pipelines.erasure.search import Search
from privaudit.pipelines.erasure.survey import Folder
from privaudit.pipelines.pseudonyms import NOBODY, within
from privaudit.pipelines.registry import locations


def findings(search: Search, people: People, before: Case | None) -> dict[str, Any]:
    """As fields of the case. What an earlier search found stays, for it may be gone now."""
    held = {folder.location: search.held(folder, people) for folder in search.folders}
    ours = [f for f in search.folders if search.name_in(f, people) and len(held[f.location])]
    digests = {f.lineage.manifest.model_digest for f in ours if f.lineage}
    weights = {one.location: one for one in before.weights} if before else {}
    others, affected, unknown = [], [NOBODY], []
    for folder in search.folders:
        rows, name = held[folder.location], search.name_in(folder, people)
        descends = folder.lineage and not digests.isdisjoint(folder.lineage.manifest.built_on)
        if len(rows) and (name or descends):
            affected.append(rows)
            weights[folder.location] = _weights(
                search, folder, rows, people, weights.get(folder.location)
            )
        elif folder.location not in weights and folder.live and (name or len(rows)):
            others += (listed := _listed(search, folder, rows, people))
            if listed[0].standing == "unknown":
                unknown.append(_weights(search, folder, rows, people, None))
    for one in before.unknown_weights if before else ():  # deleting a version leaves its weights
        if one.location not in held:
            weights.setdefault(one.location, one)
    rows = np.unique(np.concatenate(affected))
    copies = ~within(rows["subject"], people.ids) & ~within(rows["record"], people.rows["record"])
    counts = {
        "matched_records": len(np.unique(rows["record"])),
        "duplicates": len(np.unique(rows["record"][copies])),
    }
    people = replace(people, rows=np.unique(np.concatenate([people.rows, rows])))
    found = {
        one.path: one for one in (*(before.sources if before else ()), *search.sources(people))
    }
    return {
        **stored(people),
        **{name: max(number, getattr(before, name, 0)) for name, number in counts.items()},
        "weights": list(weights.values()),
        "others": others,
        "unknown_weights": unknown,
        "names": people.names,
        "sources": list(found.values()),
    }


def _weights(
    search: Search, folder: Folder, rows: np.ndarray, people: People, noted: Weights | None
) -> Weights:
    listed = {(one.name, one.version): one for one in noted.versions} if noted else {}
    if folder.live or not listed:
        listed |= {(one.name, one.version): one for one in _listed(search, folder, rows, people)}
    inside = any(other.location.startswith(f"{folder.location}/") for other in search.folders)
    return Weights(
        location=folder.location,
        ours=noted.ours
        if noted
        else not inside and locations.is_a_model_of_the_store(folder.location),
        model_id=folder.model_id,
        lineage_run_id=folder.lineage_run_id,
        versions=list(listed.values()),
    )


def _listed(search: Search, folder: Folder, rows: np.ndarray, people: People) -> list[Listed]:
    manifest = lineage.manifest if (lineage := search.lineage(folder)) else None
    searched = manifest is not None and people.field_in(manifest.columns) is not None
    about = {
        "standing": "holds" if len(rows) else "clean" if searched else "unknown",
        "records": len(np.unique(rows["record"])),
        "declared": manifest is not None and manifest.declared,
        "unlearned": lineage is not None
        and bool(
            people.among(
                lineage.of("unlearned"), lineage.manifest.columns, search.name_in(folder, people)
            ).any()
        ),
        "parent": manifest and manifest.parent_version,
    }
    each = [(one.version.name, one.version.number, one.served_as) for one in folder.live]
    return [
        Listed.model_validate({"name": name, "version": number, "aliases": served, **about})
        for name, number, served in each or [(folder.names[0], None, [])]
    ]
