"""What the groups' results mean for the verdict, in words."""

from collections.abc import Iterator, Sequence

from privaudit.audit.schema import wording
from privaudit.audit.schema.doubts import HOLD_OUT, RETRAIN, SAME_POPULATION, Doubt
from privaudit.audit.schema.result import Estimate, GroupResult, most_exposed
from privaudit.audit.schema.wording import count, figure, group_name, with_interval

GROUP_AUC = "group_auc"
MOST_NAMED = 5


def group_figure(groups: Sequence[GroupResult]) -> dict[str, Estimate]:
    """The AUC that decides, as a headline figure."""
    worst = most_exposed(groups)
    return {} if worst is None else {GROUP_AUC: worst.metrics["auc"]}


def exposure(groups: Sequence[GroupResult]) -> str | None:
    """Why a group fails the model, as the second half of a sentence."""
    exposed = [group for group in groups if group.standing == "exposed"]
    if (worst := most_exposed(exposed)) is None:
        return None
    auc, others = worst.metrics["auc"], [group for group in exposed if group is not worst]
    return (
        f"within the {group_name(worst)}, an attacker tells members from others with an AUC of "
        f"{with_interval('auc', auc)}, above the limit of {figure('auc', auc.limit or 0)} for a "
        "group" + (f" (also exposed: {_names(others, 3)})" if others else "")
    )


def group_doubts(groups: Sequence[GroupResult]) -> Iterator[Doubt]:
    for group in groups:
        name = group_name(group)
        auc = with_interval("auc", group.metrics.get("auc"))
        if group.standing == "suspect":
            yield Doubt(
                f"Within the {name}, the AUC is {auc}: clearly above chance, and probably above "
                f"the limit of {figure('auc', group.metrics['auc'].limit or 0)} for a group.",
                RETRAIN,
                "precision",
            )
        elif group.standing == "unlike":
            yield Doubt(
                f"Within the {name}, the AUC is {auc}, but its members and non-members differ "
                "even without the model.",
                SAME_POPULATION,
            )
        elif group.standing == "left_out":
            yield Doubt(
                f"Most members of the {name} were left out, because they stand in both sets.",
                "Split the data by person, before any oversampling, and audit again.",
            )
        elif group.standing == "beyond_recipe":
            yield Doubt(
                f"The version knows the {name} far better than models of half of the members do, "
                "so those say nothing about it.",
                HOLD_OUT,
                "precision",
            )
        elif group.standing == "exposed_in_references":
            auc = with_interval("auc", group.metrics["auc_in_references"])
            yield Doubt(
                f"The {name} has {_sizes(group)}, too few for a verdict, and models trained like "
                f"this one give its records away with an AUC of {auc}.",
                RETRAIN,
                "precision",
            )


def too_small_warning(groups: Sequence[GroupResult]) -> Iterator[str]:
    if small := [group for group in groups if group.standing == "too_small"]:
        yield (
            f"{count(len(small), 'group is', 'groups are')} too small to test, with "
            f"{count(sum(group.members for group in small), 'member')} in all: "
            f"{_names(small, MOST_NAMED)}."
        )


def uneven_warnings(groups: Sequence[GroupResult], limits: dict[str, float]) -> Iterator[str]:
    """Warn of groups above the limits for the whole set. They do not fail the model."""
    for group in groups:
        for metric, found in group.metrics.items():
            if (found.low or 0) > limits.get(metric, 1) and not group.is_of_concern:
                yield (
                    f"Risk is uneven: for {group_name(group)}, the figure "
                    f"“{wording.metric_name(metric)}” is {with_interval(metric, found)}, above "
                    "what the policy allows for the whole set."
                )


def _sizes(group: GroupResult) -> str:
    return f"{count(group.members, 'member')} and {count(group.non_members, 'non-member')}"


def _names(groups: Sequence[GroupResult], most: int) -> str:
    rest = f", and {len(groups) - most:,} more" if len(groups) > most else ""
    return ", ".join(map(group_name, groups[:most])) + rest
