"""What a search is given: the pieces of a model or a file, and the parts that could not be read."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from privaudit.audit.data.records import Inputs

View = Callable[[Inputs], Any]  # records as some part of the model is given them


class Holder(Enum):
    """The kind of thing that holds a piece, which decides the remedy."""

    OBJECT = auto()
    ESTIMATOR = auto()  # one that needs its training rows to answer
    SAMPLER = auto()
    STATSMODELS = auto()
    ENCODER = auto()
    VOCABULARY = auto()
    GLOBAL = auto()  # or a variable of a closure
    EXAMPLE = auto()
    METADATA = auto()
    CODE = auto()
    WEIGHTS = auto()  # the file that a known flavor is loaded from
    FILE = auto()


@dataclass(frozen=True)
class Place:
    name: str  # never a dictionary's key or a name inside an archive, which may be someone's id
    holder: Holder = Holder.OBJECT
    file: str | None = None  # its path below the folder that was read
    owner: str = ""  # among objects: the class or the function
    attribute: str = ""  # or the variable


@dataclass(frozen=True, eq=False)
class Piece:
    """A table, an array, a sparse matrix, one record as a dictionary, text, or raw bytes."""

    place: Place
    content: Any
    view: View | None = None
    keys: bool = False  # the values name things: categories, a set, a dictionary's keys
    parsed: bool = False  # of text and bytes: their numbers are given in other pieces, or are none
    by_design: bool = False  # the library keeps training rows here


class Obstacle(Enum):
    FORMAT = auto()  # its bytes were given, but they may be packed or encrypted
    DAMAGED = auto()
    TOO_LARGE = auto()
    PICTURE = auto()
    CLOSED = auto()  # an object that does not show its state


@dataclass(frozen=True)
class Unread:
    place: Place
    obstacle: Obstacle
    size: int | None  # in bytes, if it is known


Contents = Iterable[Piece | Unread]
Unpack = Callable[[bytes, Place], Contents]


def as_raw(data: bytes, place: Place) -> Contents:
    return [Piece(place, data), Unread(place, Obstacle.FORMAT, len(data))]


@dataclass(frozen=True)
class Bundle:
    """What ships beside the model's objects, and the reader for bytes that those hold."""

    files: Callable[[], Contents] | None = None
    unpack: Unpack = as_raw
