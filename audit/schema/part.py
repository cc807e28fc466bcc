"""The base of every document that is written or read."""

from pydantic import BaseModel, ConfigDict


class Part(BaseModel):
    """A piece of a strict JSON document."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, validate_by_name=True, serialize_by_alias=True
    )
