"""Which version of a model is to be replaced, and whether that has been done already."""

from dataclasses import dataclass

from privaudit.audit.unlearning.table import METHODS
from privaudit.pipelines.commands.erase.cases.case import Case
from privaudit.pipelines.commands.erase.search.lineage_search import LineageSearch
from privaudit.pipelines.commands.erase.search.survey import RegisteredVersion
from privaudit.pipelines.commands.unlearn.parameters import parameters_of
from privaudit.pipelines.registry.erased import Register
from privaudit.pipelines.registry.tags import PARENT_TAG
from privaudit.pipelines.registry.versions import VersionRef
from privaudit.pipelines.state.lineage import TRAINING_ROLES, Lineage

ERASURE_TAG = "privaudit.erasure"  # on a version that `erase` made


@dataclass(frozen=True)
class Succession:
    original: VersionRef
    successor: VersionRef | None


@dataclass(frozen=True)
class _Entry:
    live: RegisteredVersion
    lineage: Lineage | None
    holds: bool

    @property
    def version(self) -> VersionRef:
        return self.live.version

    @property
    def replaces(self) -> str | None:
        made = ERASURE_TAG in self.version.tags and self.lineage is not None
        return self.version.tags.get(PARENT_TAG) if made else None


def succession(
    search: LineageSearch, case: Case, name: str, register: Register
) -> Succession | None:
    """The version in service, or else the newest; and from there on, the replacements that other
    cases have made of it. None if no version that holds the people is left."""
    people = case.people
    line = [
        _Entry(live, search.lineage(folder), len(search.held(folder, people)) > 0)
        for live, folder in search.line(name)
    ]
    if not (holders := [one for one in line if one.holds]):
        return None
    accepted = {digest for one in register for digest in one.accepted}

    def is_sound(one: _Entry) -> bool:
        """Rule out a replacement with their values, and an approximate one that no case took."""
        manifest = one.lineage.manifest if one.lineage and one.replaces else None
        if manifest is not None and manifest.model_digest in people.scope.traced:
            return False
        return manifest is None or not manifest.built_on or manifest.model_digest in accepted

    sound = [one for one in holders if is_sound(one)] or holders
    wanted = [one for one in holders if one.version.uri == case.start]
    wanted = wanted or [one for one in sound if one.live.served_as]
    original = (wanted or sound)[-1]
    while children := [
        one
        for one in line
        if one.replaces == original.version.number and one.live.number > original.live.number
    ]:
        for one in children:
            if not one.holds or _was_asked_for(one, case):
                return Succession(original.version, one.version)
        if not (later := list(filter(is_sound, children))):
            break
        original = later[-1]
    newest = line[-1]  # a later training may have left them out already
    clean = newest.lineage and not newest.holds and people.field_in(newest.lineage.manifest.columns)
    return Succession(original.version, newest.version if clean and not wanted else None)


def _was_asked_for(one: _Entry, case: Case) -> bool:
    """Whether this case's approximate method, with its parameters, has taken its people out."""
    assert one.lineage is not None
    manifest, trained = one.lineage.manifest, one.lineage.of(*TRAINING_ROLES)
    if manifest.removal is None or manifest.removal.method != case.method:
        return False
    asked = parameters_of(METHODS[case.method], case.job).model_dump(exclude_unset=True)
    still_in = case.people.among(trained, manifest.columns, one.version.name).any()
    is_traced = manifest.model_digest in case.people.scope.traced
    return manifest.removal.parameters == asked and not still_in and not is_traced
