"""Every membership attack, and which of them run by default."""

from collections.abc import Mapping, Sequence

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

CALIBRATED = ("learned", "rmia_online", "rmia_offline", "lira_online", "lira_offline")
FOR_SCORES: tuple[str, ...] = (*CALIBRATED, "modified_entropy", "confidence", "loss")
FOR_VALUES: tuple[str, ...] = (*CALIBRATED, "loss")
FOR_LABELS = ("learned", "noise", "augmentation", "boundary", "gap")


def select_attacks(names: Sequence[str], defaults: Sequence[str] = FOR_SCORES) -> list[Attack]:
    """Besides attacks' names there are "default", "all", and "lira" and "rmia" for both forms."""
    groups = {
        "all": tuple(ATTACKS),
        "default": defaults,
        "rmia": CALIBRATED[1:3],
        "lira": CALIBRATED[3:],
    }
    return _select(names, ATTACKS, groups)


def select_text_attacks(names: Sequence[str]) -> list[Attack]:
    return _select(names, TEXT_ATTACKS, dict.fromkeys(("all", "default"), tuple(TEXT_ATTACKS)))


def _select(
    names: Sequence[str], known: dict[str, Attack], groups: Mapping[str, Sequence[str]]
) -> list[Attack]:
    asked = [name.strip().lower().replace("-", "_") for name in names]
    if unknown := [name for name in asked if name not in known and name not in groups]:
        raise InputError(
            f"There is no attack {unknown[0]!r} on such a model. Choose from: "
            f"{', '.join([*known, *groups])}."
        )
    chosen = {one for name in asked for one in groups.get(name, [name])}
    return [attack for name, attack in known.items() if name in chosen]
