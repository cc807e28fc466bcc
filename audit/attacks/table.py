"""Every membership attack, and which of them run by default."""

from collections.abc import Sequence

from privaudit.audit.attacks import (
    boundary,
    label_only,
    learned,
    lira,
    ml_leaks,
    quantile,
    rmia,
    shadow,
    thresholds,
)
from privaudit.audit.attacks.text import TEXT_ATTACKS
from privaudit.audit.inference.attack import Attack
from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.options import as_name
from privaudit.audit.tasks.task import Task

# The first of these that runs is the headline, so no score has a say in choosing it.
ATTACKS: dict[str, Attack] = {
    attack.name: attack
    for attack in (
        learned.WHITE_BOX,
        learned.LEARNED,
        rmia.RMIA_ONLINE,
        rmia.RMIA_OFFLINE,
        lira.LIRA_SHRUNKEN,
        lira.LIRA_ONLINE,
        lira.LIRA_OFFLINE,
        quantile.QUANTILE,
        shadow.SHADOW,
        shadow.SHADOW_LOGITS,
        thresholds.MODIFIED_ENTROPY,
        thresholds.CONFIDENCE,
        thresholds.LOSS,
        ml_leaks.ML_LEAKS_1,
        ml_leaks.ML_LEAKS_2,
        ml_leaks.ML_LEAKS_3,
        label_only.NOISE,
        label_only.AUGMENTATION,
        boundary.BOUNDARY,
        label_only.GAP,
    )
}

FOR_LABELS = ("learned", "noise", "augmentation", "boundary", "gap")


def select_attacks(
    names: Sequence[str], task: Task | type[Task], defaults: Sequence[str] = ()
) -> list[Attack]:
    """The named attacks. "default", "all", and "lira" and "rmia" for both forms are names too."""
    known = TEXT_ATTACKS if task.has_base else ATTACKS
    groups = {"all": list(known), "default": list(defaults or task.attacks)}
    for family in ("rmia", "lira") if known is ATTACKS else ():
        groups[family] = [f"{family}_online", f"{family}_offline"]
    asked = [as_name(name) for name in names]
    if unknown := [name for name in asked if name not in known and name not in groups]:
        raise InputError(
            f"There is no attack {unknown[0]!r} on such a model. Choose from: "
            f"{', '.join([*known, *groups])}."
        )
    chosen = {one for name in asked for one in groups.get(name, [name])}
    return [attack for name, attack in known.items() if name in chosen]


def asked_by_name(names: Sequence[str] | None, task: Task) -> list[str]:
    """The attacks that must run. The words "all" and "default" mean those that apply."""
    named = [name for name in names or () if name.lower() not in ("all", "default")]
    return [attack.name for attack in select_attacks(named, task)]
