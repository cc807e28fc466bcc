"""The exhibits of the classes and sensitive groups."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from privaudit.audit.checks.membership.groups import EXPOSURE
from privaudit.audit.schema.exhibits import Bars, Exhibit, Series, Table
from privaudit.audit.schema.result import Estimate, GroupResult, GroupStanding
from privaudit.audit.schema.wording import metric_name, with_interval

MOST_BARS = 12
WIDEST_AUC, WIDEST_RATE = 0.4, 0.2  # a wider interval says nothing
RATES = ("tpr_at_fpr_0.01", "threshold_tpr", "threshold_fpr")
CONCERNS: dict[GroupStanding | None, str] = {
    "exposed": "✕ Above the limit",
    "suspect": "? Probably above",
    "unlike": "? The two sets differ",
    "left_out": "? Most members left out",
    "exposed_in_references": "? Exposed in the references",
    "beyond_recipe": "? Not like the halves",
}


def group_exhibits(groups: Sequence[GroupResult]) -> list[Exhibit]:
    """Put every group in one of two tables, by whether its figures say anything, and draw bars."""
    telling = [group for group in groups if group.is_of_concern or _has_auc(group)]
    silent = [group for group in groups if not (group.is_of_concern or _has_auc(group))]
    return [
        *([_figures(telling)] if telling else []),
        *([_sizes(silent)] if silent else []),
        *_bars([group for group in telling if _has_auc(group)]),
    ]


def _has_auc(group: GroupResult) -> bool:
    auc = group.metrics.get("auc")
    return auc is not None and ((auc.low or 0) > 0.5 or _width(auc) <= WIDEST_AUC)


def _width(estimate: Estimate) -> float:
    return (estimate.high or 0) - (estimate.low or 0)


def _figures(groups: list[GroupResult]) -> Table:
    # The recipe gives a group no rates.
    names = RATES if any(group.metrics.keys() & {*RATES} for group in groups) else ()
    threshold = (
        " The last two columns use one tuned threshold for everyone, and a dash means too few "
        "records."
    )

    def row(group: GroupResult) -> list[str]:
        auc, rates = group.metrics.get("auc"), map(group.metrics.get, names)
        status = "info" if auc is None else auc.status
        usual = {"info": "No limit", "pass": "✓ Within"}.get(status, "Not shown to be above")
        return [
            f"{group.by}: {group.name}",
            f"{group.members:,}, {group.non_members:,}",
            with_interval("auc", auc) if _has_auc(group) else "–",
            CONCERNS.get(group.standing, usual),
            *(
                with_interval(name, rate) if rate and _width(rate) <= WIDEST_RATE else "–"
                for name, rate in zip(names, rates, strict=True)
            ),
        ]

    return Table(
        title="Risk by group",
        caption="The AUC is the chance that a member of the group scores above a non-member of it: "
        "0.5 is a coin toss. Its intervals allow for the number of groups and attacks."
        + threshold
        * bool(names),
        columns=["Group", "Members, others", "AUC", "Against the limit", *map(metric_name, names)],
        rows=[row(group) for group in sorted(groups, key=lambda one: not one.is_of_concern)],
    )


def _sizes(groups: list[GroupResult]) -> Table:
    return Table(
        title="Groups too small to judge",
        caption="With so few members or non-members, an interval would say nothing. The verdict "
        "does not show that these people are safe.",
        columns=["By", "Each group, with its members and non-members"],
        rows=[
            [by, "; ".join(f"{g.name}: {g.members:,} and {g.non_members:,}" for g in some)]
            for by, some in groupby(groups, lambda group: group.by)
        ],
    )


def _bars(groups: list[GroupResult]) -> Iterator[Bars]:
    for by, some in groupby(groups, lambda group: group.by):
        drawn, caption = list(some), "The further right, the more the group's members stand out."
        if len(drawn) == 1:
            continue
        if by == EXPOSURE:
            caption += " The most exposed records are those that change the references most."
        if len(drawn) > MOST_BARS:
            drawn = sorted(drawn, key=lambda one: -(one.metrics["auc"].low or 0))[:MOST_BARS]
            caption += f" The {MOST_BARS} most exposed groups are drawn."
        aucs = [group.metrics["auc"] for group in drawn]
        limit = {} if aucs[0].limit is None else {"Limit for a group": aucs[0].limit}
        yield Bars(
            title=f"Risk by {by}",
            caption=caption,
            x_label="AUC",
            categories=[group.name for group in drawn],
            series=[Series.of("AUC", ((one.value, one.low or 0, one.high or 0) for one in aucs))],
            marks={"Chance": 0.5, **limit},
        )
