"""What has been registered since a case was closed, and may hold its people."""

from collections.abc import Sequence
from dataclasses import replace

from privaudit.pipelines.commands.erase.cases.case import Case
from privaudit.pipelines.commands.erase.search.lineage_search import LineageSearch
from privaudit.pipelines.commands.erase.search.matches import judged
from privaudit.pipelines.commands.erase.search.surveyor import Surveyor, scope_of
from privaudit.pipelines.state.workspace import Workspace


def to_look_at(cases: Sequence[Case], workspace: Workspace) -> dict[str, list[str]]:
    """By the reference of a closed case of this registry, the versions that would open it again."""
    if not (closed := [case for case in cases if case.state == "closed"]):
        return {}
    with workspace.store.scratch() as scratch:
        folders = Surveyor(workspace, scratch).survey(*scope_of(closed), everywhere=False)
        search = LineageSearch([folder for folder in folders if folder.live], workspace.key)
        return {case.reference: found for case in closed if (found := _new(search, case))}


def _new(search: LineageSearch, case: Case) -> list[str]:
    cleared = {(one.name, one.version) for one in case.others}
    since = [
        folder
        for folder in search.folders
        if any((one.version.name, one.version.number) not in cleared for one in folder.live)
    ]
    digests = {one.digest for one in case.weights if one.holds and one.digest}
    met = {*case.trials, *(one.location for one in case.watched)}
    return [
        str(live.version)
        for one in judged(replace(search, folders=since), case.people, case)
        if one.standing != "clean"
        and (one.name or one.folder.weights_digest in digests or one.folder.location in met)
        for live in one.folder.live
    ]
