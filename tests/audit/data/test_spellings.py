"""Which spellings are one id, which may be, and which are not."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from privaudit.audit.data import spellings
from privaudit.audit.data.spellings import canonical, loose
from privaudit.audit.schema.errors import InputError
from privaudit.pipelines.data.readers.ids import read_ids
from privaudit.pipelines.state.pseudonyms import Key

UUID = "3f2b8c1e-9d4a-4e6b-8a7c-0123456789ab"
SAME = [
    ("100007", "100007.0"),
    ("100007", "100007,00"),
    ("100007", "1.00007E+05"),
    ("100007", "1,00007E+05"),
    ("100010", "1.0001e+05"),
    ("100000", "1E+05"),
    ("123456789012", "1.234567890120000000e+11"),
    ("00123", "'00123"),
    ("anna.berg@mail.com", "Anna.Berg@MAIL.COM"),
    (UUID, UUID.upper()),
    (UUID, UUID.replace("-", "")),
    (UUID, f"{{{UUID}}}"),
    ("Zo\u00eb Berg", "Zoe\u0308 Berg"),
]
UNLISTED = [("Anna Berg", " Anna\u00a0 Berg\u200b"), ("123", "\uff11\uff12\uff13")]
ALIKE = [("9507", "09507"), ("9507.0", "009507"), ("c-17", "C-17"), ("100007", "100,007")]
APART = [("1", "10"), ("7.1", "7.10"), ("12E4", "120000"), ("100", "100.000"), ("1-23", "12-3")]


@pytest.mark.parametrize(("one", "other"), [*SAME, *UNLISTED])
def test_what_is_surely_the_same_has_one_canonical_form(one, other):
    assert canonical(one) == canonical(other)


@pytest.mark.parametrize(("one", "other"), [*ALIKE, ("AB 12", "AB12"), ("Zo\u00eb", "Zoe")])
def test_what_may_be_someone_else_has_only_one_loose_form(one, other):
    assert (canonical(one) == canonical(other), loose(one) == loose(other)) == (False, True)


@pytest.mark.parametrize(("one", "other"), [*APART, ("123457000000", "1.23457E+11")])
def test_other_ids_stay_apart(one, other):
    assert loose(one) != loose(other)


@pytest.mark.parametrize(("one", "other"), [*SAME, *ALIKE])
def test_the_usual_spellings_can_be_listed(one, other):
    assert other in spellings.usual(one)
    assert canonical(one) in spellings.usual(other)


@given(st.text("019.,eE+ aZ@-'\u00eb\u0308\u00b2", max_size=12))
def test_a_form_is_its_own_form_and_a_key_gives_the_pseudonyms_of_both(text):
    assert loose(canonical(text)) == loose(text)
    assert {loose(one) for one in spellings.usual(text)} == {loose(text)}
    assert text in spellings.kept(text)
    key = Key("secret")
    expected = key.of_ids([text, canonical(text), loose(text)]).tolist()
    assert list(key.spellings([text]).item(0)) == expected


def test_a_long_number_is_also_known_as_it_is_rounded():
    assert canonical("1,23457E+11") in map(canonical, spellings.kept("123456789012"))
    assert "12345678901234567168" in spellings.kept("12345678901234567890")


def test_only_an_address_or_a_random_token_cannot_recur_by_chance():
    assert all(map(spellings.is_unmistakable, ["a@b.org", UUID, "cus_9s6XKzkNRiz8i3"]))
    assert not any(map(spellings.is_unmistakable, ["123", "1000000123", "ROW-000123", "Anna Berg"]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name\nAnna Berg\nname\nBo Li\n", ["Anna Berg", "Bo Li"]),
        ("Anna Berg\nname\nBo Li\n", ["Anna Berg", "Bo Li"]),
        ("7\nid\n8\nID\n9\n", ["7", "8", "9"]),
        ("4111 1111\nid\n8\n", ["4111 1111", "8"]),
        ("Requests of May\nid\n7\nid\n8\n", ["7", "8"]),
    ],
)
def test_no_id_is_lost_above_a_repeated_header(text, expected, tmp_path):
    (tmp_path / "ids").write_text(text)
    assert list(read_ids(tmp_path / "ids", ["id", "name"]).lines) == expected


def test_an_id_that_a_spreadsheet_rounded_is_refused_by_its_line(tmp_path):
    (tmp_path / "ids").write_text("1.00007E+05\n1.23457E+11\n")
    with pytest.raises(InputError, match="rounded the number on line 2 "):
        read_ids(tmp_path / "ids").check_whole()
