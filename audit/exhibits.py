"""The pictures of a result, as typed aggregate data. None of them holds a record."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field


class Part(BaseModel):
    """A piece of a strict JSON document."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, validate_by_name=True, serialize_by_alias=True
    )


class Captioned(Part):
    title: str
    caption: str


class Line(Part):
    name: str
    x: list[float]
    y: list[float]
    role: Literal["main", "other", "baseline", "chance", "limit", "points"] = "other"


class Curve(Captioned):
    type: Literal["curve"] = "curve"
    x_label: str
    y_label: str
    lines: list[Line]
    log_rates: bool = False


class Histogram(Captioned):
    type: Literal["histogram"] = "histogram"
    x_label: str
    edges: list[float]
    shares: dict[str, list[float]]


class Series(Part):
    name: str
    values: list[float]
    low: list[float] | None = None
    high: list[float] | None = None


class Bars(Captioned):
    type: Literal["bars"] = "bars"
    x_label: str
    categories: list[str]
    series: list[Series]
    marks: dict[str, float] = {}


class Matrix(Captioned):
    type: Literal["matrix"] = "matrix"
    row_label: str
    column_label: str
    rows: list[str]
    columns: list[str]
    values: list[list[float]]


class Table(Captioned):
    type: Literal["table"] = "table"
    columns: list[str]
    rows: list[list[str]]


Exhibit = Annotated[Curve | Histogram | Bars | Matrix | Table, Field(discriminator="type")]
