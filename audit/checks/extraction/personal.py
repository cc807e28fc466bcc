"""Personal data in a text, by patterns. They miss some, most of all outside English."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache

import phonenumbers

STREETS = "Street|St|Avenue|Ave|Road|Rd|Boulevard|Blvd|Lane|Ln|Drive|Dr|Court|Ct|Place|Square|Way"
POSTAL = re.compile(
    rf"\b\d{{1,5}}[a-z]? (?:[A-Z][\w.'-]{{0,30}} ){{1,3}}(?:{STREETS})\b|\bP\.? ?O\.? Box \d+"
    r"|\b[A-ZÄÖÜ][\w-]{2,30}(?:straße|strasse|str\.|weg|gasse|platz|straat|laan) \d{1,4}\b"
    r"|\b\d{1,4},? (?:rue|avenue|boulevard) (?:de |du |des |la )*[A-ZÉ]"
)
EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){0,5}\.[A-Za-z]{2,}")
CARD = re.compile(r"(?<![\d.])[2-6](?:[ -]?\d){12,18}(?!\d)")
KEY = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|\b(?:sk|pk|rk|gh[pousr]|xox[abps]|hf|glpat)[-_][\w-]{16,}|\b[A-Za-z0-9+_]{32,}"
)
CAPITALISED = re.compile(r"\b(?=([A-Z][a-z]+\.?) (?:[A-Z]\. )?[A-Z](?:[a-z]|')[\w'-]+)")
TITLES = {"Mr", "Mrs", "Ms", "Miss", "Dr", "Prof"}
# Also first names, and far more often something else before a capitalised word.
ORDINARY = (
    "An Will May April June August Santa San Early Green King Major General Texas Florida China "
    "India America Asia North West York Royal Security Young Son Winter Summer"
)


@cache
def _first_names() -> frozenset[str]:
    from faker.providers.person import de_DE, en_GB, en_US, es_ES, fr_FR

    lists = (module.Provider.first_names for module in (en_US, en_GB, de_DE, fr_FR, es_ES))
    return frozenset(name for names in lists for name in names) - set(ORDINARY.split()) | TITLES


def _names(text: str) -> int:
    """A title or a known first name, before a capitalised word."""
    found, end = 0, 0
    for one in CAPITALISED.finditer(text):
        word = one[1].rstrip(".")
        if word in _first_names() and (word == one[1] or word in TITLES):
            found, end = found + (one.start() > end or not end), one.end(1) + 1
    return found


def passes_luhn(digits: str) -> bool:
    doubled = (
        sum(divmod(int(digit) * (1 + place % 2), 10)) for place, digit in enumerate(digits[::-1])
    )
    return sum(doubled) % 10 == 0


def _cards(text: str) -> int:
    return sum(passes_luhn(re.sub(r"\D", "", found)) for found in CARD.findall(text))


def _phones(text: str) -> int:
    """International numbers, and national ones of the US and the UK."""
    found = (phonenumbers.PhoneNumberMatcher(text, region) for region in ("US", "GB"))
    return len({one.start for matches in found for one in matches})


def _keys(text: str) -> int:
    def is_random(word: str) -> bool:
        shares = [times / len(word) for times in Counter(word).values()]
        return any(map(str.isdigit, word)) and -sum(p * math.log2(p) for p in shares) > 3.3

    return sum(found.startswith("-----") or is_random(found) for found in KEY.findall(text))


KINDS: dict[str, Callable[[str], int]] = {
    "Names": _names,
    "Postal addresses": lambda text: len(POSTAL.findall(text)),
    "E-mail addresses": lambda text: len(EMAIL.findall(text)),
    "Phone numbers": _phones,
    "Card numbers": _cards,
    "Keys": _keys,
}


def personal_data(texts: Iterable[str]) -> Counter[str]:
    found: Counter[str] = Counter()
    for text in texts:
        found += Counter({kind: count(text) for kind, count in KINDS.items()})
    return found
