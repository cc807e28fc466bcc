"""Which findings stand when several results of the same weights are weighed together."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from privaudit.audit.gate import standing, status_under
from privaudit.audit.schema.policy import Policy
from privaudit.audit.schema.result import (
    AttackResult,
    Cost,
    Estimate,
    Finding,
    GroupResult,
    ModelInfo,
    Provenance,
    Result,
    verdict_of,
)

DEFAULT, TPR = Policy.default(), "tpr_at_fpr_0.01"
INTERVALS = {"pass": (0.01, 0.02), "inconclusive": (0.02, 0.05), "fail": (0.06, 0.1)}


def limited(**limits):
    return Policy.model_validate({"membership": {TPR: limits.pop("tpr", 0.03), **limits}})


def audit(status, *, people=(2000, 2000), references=4, made_by="clone", **more):
    low, high = more.get("interval", INTERVALS[status])
    policy = more.get("policy", DEFAULT)
    limit = policy.limit("membership", TPR)
    finding = Finding(
        check=more.get("check", "membership"),
        title="",
        status=status,
        reason="",
        causes=more.get("causes", ["precision"]) if status == "inconclusive" else None,
        metrics={TPR: Estimate(value=(low + high) / 2, low=low, high=high, limit=limit)},
        groups=[
            GroupResult(by=by, name="", members=9, non_members=9, metrics={}, standing=how)
            for by, how in more.get("groups", {}).items()
        ],
        facts={"references": references, "references_from": made_by, "references_were": made_by}
        | more.get("facts", {}),
    )
    return Result(
        verdict=verdict_of([finding]),
        created=datetime.now(UTC),
        model=ModelInfo(name="m", digest=more.get("digest", "files")),
        findings=[finding],
        warnings=[],
        cost=Cost(seconds=0, references_trained=0, references_reused=0),
        policy=policy,
        provenance=Provenance(
            data_digest=f"{people}{more.get('sample')}",
            settings={"seed": more.get("seed", 0), "references": references},
            members=people[0],
            non_members=people[1],
            by_subject=more.get("by_subject"),
        ),
    )


def against(*results, policy=DEFAULT):
    return [one.status for one in standing(results, results, policy, "files")]


AUDITS = st.builds(
    audit,
    st.sampled_from(list(INTERVALS)),
    people=st.sampled_from([(1000, 2000), (2000, 2000), (2000, 8000)]),
    references=st.sampled_from([4, 8, 16]),
    made_by=st.sampled_from(["surrogate", "recipe"]),
    seed=st.integers(0, 3),
)


@given(st.lists(AUDITS, max_size=6), st.randoms())
def test_every_fail_stands_and_the_order_does_not_matter(results, random):
    found = against(*results)
    assert found.count("fail") == [one.verdict for one in results].count("fail")
    assert against(*random.sample(results, len(results))) == found


@pytest.mark.parametrize(
    ("later", "settles"),
    [
        ({"seed": 1}, False),
        ({"sample": "another"}, False),
        ({"people": (2000, 2001), "seed": 1}, False),
        ({"people": (1000, 8000)}, False),
        ({"references": 7}, False),
        ({"references": 2}, False),
        ({"references": 8, "people": (1000, 2000)}, False),
        ({"people": (2000, 4000)}, True),
        ({"references": 8}, True),
        ({"made_by": "recipe"}, True),
    ],
)
def test_an_open_interval_yields_only_to_new_evidence(later, settles):
    assert against(audit("inconclusive"), audit("pass", **later)) == ["inconclusive"] * (
        not settles
    )


def test_there_is_one_first_recipe_and_one_doubling():
    assert against(audit("inconclusive", made_by="recipe"), audit("pass", made_by="recipe"))
    doubled = [audit("inconclusive", references=count) for count in (4, 8)]
    assert against(*doubled, audit("pass", references=16)) == ["inconclusive"]
    assert against(*doubled, audit("pass", people=(4000, 4000))) == []


@pytest.mark.parametrize(
    ("cause", "later", "settles"),
    [
        ("records", {"people": (1000, 1000)}, True),
        ("records", {"seed": 1}, False),
        ("records", {"sample": "the right files"}, True),
        ("records", {"sample": "under another key", "seed": 1}, False),
        ("unexamined", {}, True),
        ("unexamined", {"seed": 1}, False),
        ("unexamined", {"sample": "another"}, False),
        ("references", {"seed": 1}, False),
        ("references", {"sample": "another"}, False),
        ("references", {"made_by": "recipe", "seed": 1}, True),
        ("attacks", {"seed": 1}, True),
        ("attacks", {"people": (500, 2000)}, False),
        ("environment", {}, True),
    ],
)
def test_a_named_cause_yields_to_its_removal(cause, later, settles):
    first = audit("inconclusive", causes=[cause], interval=INTERVALS["pass"])
    assert against(first, audit("pass", **later)) == ["inconclusive"] * (not settles)


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ({"by_subject": True}, {"by_subject": True}),
        ({"groups": {"sex": "unlike", "age": "measured"}}, {"groups": {"sex": "measured"}}),
    ],
)
def test_leaving_out_the_column_that_showed_the_cause_settles_nothing(first, later):
    doubtful = audit("inconclusive", causes=["records"], interval=INTERVALS["pass"], **first)
    assert against(doubtful, audit("pass", people=(5000, 5000))) == ["inconclusive"]
    assert against(doubtful, audit("pass", people=(5000, 5000), **later)) == []


def test_an_audit_without_limits_settles_nothing():
    unjudged = audit("pass", references=8, policy=limited(tpr=None))
    assert against(audit("inconclusive"), unjudged) == ["inconclusive"]


def test_an_untrusted_pass_settles_nothing():
    results = [audit("inconclusive"), audit("pass", people=(9000, 9000))]
    assert len(standing(results, results[:1], DEFAULT, "files")) == 1


def test_stored_records_follow_the_files_and_membership_the_weights():
    assert against(audit("fail", check="stored_records", digest="other files")) == []
    assert against(audit("fail", check="stored_records")) == ["fail"]
    assert against(audit("fail", digest="other files")) == ["fail"]


@pytest.mark.parametrize(
    ("recorded", "interval", "then", "now", "expected"),
    [
        ("fail", (0.06, 0.1), limited(), limited(tpr=0.2), []),
        ("fail", (0.06, 0.1), limited(), limited(tpr=None), []),
        ("fail", (0.06, 0.1), limited(), limited(tpr=0.08), ["inconclusive"]),
        ("fail", (0.06, 0.1), limited(), limited(tpr=0.05), ["fail"]),
        ("fail", (0.06, 0.1), limited(), limited(auc=0.9), ["fail"]),
        ("pass", (0.06, 0.1), limited(tpr=0.2), limited(), ["fail"]),
        ("pass", (0.06, 0.1), limited(tpr=None), limited(), ["fail"]),
        ("pass", (0.02, 0.05), limited(tpr=0.2), limited(), ["inconclusive"]),
        ("inconclusive", (0.02, 0.05), limited(), limited(tpr=0.2), []),
        ("inconclusive", (0.02, 0.05), limited(), limited(auc=0.9), ["inconclusive"]),
    ],
)
def test_the_gates_own_limits_judge(recorded, interval, then, now, expected):
    assert against(audit(recorded, interval=interval, policy=then), policy=now) == expected


def test_a_fail_by_another_attack_or_by_no_figure_stands_under_looser_limits():
    [finding] = audit("fail", interval=INTERVALS["pass"]).findings
    assert status_under(limited(tpr=0.1), finding, DEFAULT) == "fail"
    metrics = {TPR: Estimate(value=0.25, low=0.2, high=0.3)}
    finding.attacks = [AttackResult(name="loss", title="", access="", paper="", metrics=metrics)]
    assert status_under(limited(tpr=0.1), finding, DEFAULT) == "fail"
    assert status_under(limited(tpr=0.4), finding, DEFAULT) == "info"


FOR_FILES = DEFAULT.releasing("files")


def of_files(status, *, alone=False, **more):
    """An audit whose answers passed, and in which the files had no say."""
    result = audit(status, check="model_file", references=0 if alone else 4, **more)
    result.findings[0].advisory = True
    result.findings[:0] = [] if alone else audit("pass").findings
    return result


@pytest.mark.parametrize("status", ["fail", "inconclusive"])
def test_a_finding_about_the_files_counts_by_the_gates_policy_and_follows_the_weights(status):
    results = [of_files(status, digest="other files"), of_files("pass", seed=1)]
    assert against(*results) == []
    for policy in (FOR_FILES, Policy(checks=["model_file"]), Policy(model_file={})):
        assert against(*results, policy=policy) == [status]
    assert against(*results, policy=limited(tpr=0.2).releasing("files")) == []


def test_the_answers_signals_are_new_evidence_on_the_files_and_doing_without_them_is_none():
    alone = of_files("inconclusive", alone=True)
    assert against(alone, of_files("pass"), policy=FOR_FILES) == []
    assert against(alone, of_files("pass", seed=1), policy=FOR_FILES) == ["inconclusive"]
    unlike = of_files("inconclusive", causes=["references"])
    assert against(unlike, of_files("pass", alone=True, made_by="none"), policy=FOR_FILES)


def test_naming_the_check_of_the_files_does_not_hide_that_its_cause_is_gone():
    named = of_files("pass")
    named.provenance.settings["checks"] = "membership,model_file"
    assert against(of_files("inconclusive", causes=["records"]), named, policy=FOR_FILES) == []


def by_recipe(status, halves=24, **more):
    facts = {"recipe_reproduces_version": True, "models_of_halves": halves}
    return audit(status, facts=facts, **more)


def test_a_first_recipe_that_reproduces_the_version_is_new_evidence():
    assert against(audit("inconclusive"), by_recipe("pass", 8, seed=1)) == []
    unlike = audit("inconclusive", facts={"recipe_reproduces_version": False})
    assert against(unlike, by_recipe("pass", seed=1)) == ["inconclusive"]
    assert against(unlike, by_recipe("pass", seed=1, made_by="recipe")) == []
    assert against(audit("fail"), by_recipe("pass")) == ["fail"]


def test_once_the_recipe_has_spoken_only_more_members_or_models_add_to_it():
    first = by_recipe("inconclusive", people=(500, 0))
    for again in ({"seed": 1}, {"made_by": "recipe"}, {"people": (500, 40)}):
        assert against(first, by_recipe("pass", **{"people": (500, 0), **again})) == [
            "inconclusive"
        ]
    assert against(first, by_recipe("pass", 48, people=(500, 0))) == []
    assert against(first, by_recipe("pass", people=(600, 0))) == []
    assert against(first, audit("pass", people=(500, 2000))) == []


def test_leaving_out_the_non_members_does_not_erase_what_they_showed():
    alone = by_recipe("pass", people=(2000, 0))
    assert against(audit("inconclusive"), alone) == ["inconclusive"]
    assert against(audit("inconclusive", causes=["records"]), alone) == []
    high = audit("inconclusive", causes=["records"], interval=(0.025, 0.09))
    assert against(high, alone) == ["inconclusive"]
