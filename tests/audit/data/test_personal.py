"""Personal data in texts."""

import socket

import numpy as np
import pytest

from privaudit.audit.data.personal import finder as kinds
from privaudit.audit.data.personal.finder import finder_for
from privaudit.audit.schema.errors import InputError
from privaudit.audit.schema.personal import PersonalData

KEY = "".join(np.random.default_rng(0).choice(list("abcdefXYZ0123456789"), 40))


def found(text, **wanted):
    mentions = finder_for(PersonalData(**wanted)).mentions(text)
    return [(text[one.start : one.end], one.kind, one.guessable) for one in mentions]


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """Presidio's own test of an e-mail address fetches a list, and falls back in silence."""
    tried = []

    def refuse(*arguments, **options):
        tried.append(arguments)
        raise OSError

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    yield
    assert not tried


@pytest.mark.parametrize(
    ("secret", "kind", "guessable"),
    [
        ("Peter Smith", kinds.NAME, True),
        ("Dr. Okafor", kinds.NAME, True),
        ("Anna Maria Müller", kinds.NAME, True),
        ("221 Baker Street", kinds.POSTAL, True),
        ("Hauptstraße 12", kinds.POSTAL, True),
        ("p.smith@example.org", kinds.EMAIL, False),
        ("ops@desk.internal", kinds.EMAIL, False),
        ("+44 20 7946 0958", kinds.PHONE, False),
        ("(212) 555-0187", kinds.PHONE, False),
        ("4111 1111 1111 1111", kinds.CARD, False),
        ("2223 0031 2200 3222", kinds.CARD, False),
        ("6011000990139424009", kinds.CARD, False),
        ("DE89 3704 0044 0532 0130 00", kinds.ACCOUNT, False),
        ("219-09-9999", kinds.IDENTITY, False),
        ("203.0.113.77", kinds.NETWORK, False),
        (KEY, kinds.KEY, False),
        ("XK-48291", kinds.CODE, False),
        ("hunter2x9", kinds.CODE, False),
        ("4 8 2 9 1 7", kinds.CODE, False),
        ("sha256", kinds.CODE, True),
        ("0" * 63 + "1", kinds.CODE, True),
        ("4829", kinds.CODE, True),
        ("1984-05-12", kinds.CODE, True),
    ],
)
def test_each_kind_is_found_whole(secret, kind, guessable):
    assert found(f"it is {secret}, as noted.") == [(secret, kind, guessable)]


def test_a_card_in_a_row_of_values_is_found_by_itself():
    assert ("4111111111111111", kinds.CARD, False) in found("7,smith,4111111111111111,12/27,active")


def test_plain_text_has_none():
    text = "The Federal Reserve met in May 2024: its 24-year-old chief sent 10,000 men 100km, 3-2."
    assert not found(text)


def test_other_languages_and_own_patterns_are_settings():
    text = "Zadzwoń: Przemysław Brzęczyszczykiewicz, PESEL 44051401359, pokój zielony-kot."
    assert [kind for _, kind, _ in found(text)] == [kinds.CODE]
    mentions = found(text, languages="PL-pl", patterns={"Room": r"\w+-kot"})
    assert [kind.title for _, kind, _ in mentions] == ["Names", "Identity numbers", "Room"]
    with pytest.raises(InputError, match="language 'xx'"):
        found(text, languages=["xx"])
    with pytest.raises(ValueError, match="Room is no regular expression"):
        PersonalData(patterns={"Room": "("})


def test_a_mask_stands_for_each_mention():
    text = "Peter Smith (p.smith@example.org) has the code 482917."
    assert finder_for(PersonalData()).masked(text) == "[name] ([email]) has the code [number]."
