"""Policy files, as people write them."""

import pytest

from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.policy import Policy
from privaudit.pipelines.config.policies import read_policy


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "policy.yaml").write_text(text)
        return read_policy(tmp_path / "policy.yaml")

    return read


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("membership: {tpr_at_fpr_0.01: 1}", "as 1%"),
        ("membership: {tpr_at_fpr_0.01: 3}", "as 3%"),
        ("membership: {tpr_at_fpr_0.001: 0.5}", "as 0.5%"),
        ("membership: {tpr_at_fpr_0.001: '1'}", "as 1%"),
        ("extraction: {extractable_rate: 0.5}", "as 0.5%"),
        ("unlearning: {class_accuracy: 1}", "as 1%"),
        ("utility: {accuracy_drop: 1}", "as 1%"),
        ("attribute: {gain: 2}", "as 2%"),
        ("membership: {auc: true}", "null"),
        ("stored_records: {stored_records: true}", "null"),
        ("checks: [membership]\nmembership:\n  auc:", "without a value, near line 3"),
        ("membership: {auc: 60}", "less than or equal to 1"),
    ],
)
def test_a_slip_is_refused_with_its_remedy(read, text, remedy):
    with pytest.raises(InputError, match=remedy):
        read(text)


def test_a_per_cent_sign_is_understood(read):
    limits = read("membership: {auc: 65%, tpr_at_fpr_0.001: 0.5 %}").limits("membership")
    assert (limits["auc"], limits["tpr_at_fpr_0.001"]) == (0.65, 0.005)


def test_a_limit_that_is_off_stays_off_in_a_stored_result(read):
    policy = read("membership: {auc: null}")
    stored = Policy.model_validate_json(policy.model_dump_json(exclude_none=True))
    assert stored.limit("membership", "auc") is None
    assert stored.looser_than(Policy.default(), ["membership"]) == ["membership auc off, not 0.6"]
    assert Policy.default().looser_than(stored, ["membership"]) == []


def test_the_policy_of_a_stored_result_opens_whatever_its_limits():
    assert Policy.model_validate({"membership": {"tpr_at_fpr_0.01": 1}}).active("membership")


def test_the_files_borrow_the_limits_of_membership_and_a_section_gives_them_a_say(read):
    borrowed = read("membership: {auc: 0.7, group_auc: null}")
    own = read("membership: {auc: 0.7, group_auc: null}\nmodel_file: {tpr_at_fpr_0.01: 5%}")
    assert borrowed.limits("model_file") == borrowed.limits("membership")
    assert own.limits("model_file") == {**own.limits("membership"), "tpr_at_fpr_0.01": 0.05}
    stored = [Policy.model_validate_json(one.model_dump_json()) for one in (borrowed, own)]
    assert [one.decided_by for one in stored] == ["answers", "files"]
    with pytest.raises(InputError, match="'answers' or 'files'"):
        read("release: weights")


def test_omitted_default_checks_are_named(read):
    assert read("checks: [attribute]").omitted() == ["membership", "stored_records"]
    assert read("checks: [membership, stored_records, attribute]").omission() is None
