"""How an audit is carried out."""

from pydantic import Field, NonNegativeInt, PositiveInt

from privaudit.audit.schema.part import Part


class Settings(Part):
    checks: list[str] | None = None  # by default, those that the policy names
    attacks: list[str] | None = None
    references: NonNegativeInt | None = Field(default=None, le=1000)
    full_references: bool = False  # never train a network's references for fewer epochs
    fpr_budget: float = Field(default=0.01, gt=0, le=0.25)
    query_budget: int = Field(default=1000, ge=100)  # for each record, in the boundary attack
    boundary_records: int = Field(default=1000, ge=100)
    shadow_updates: int | None = Field(default=None, ge=100, le=20_000)
    # For a language model.
    base: str | None = None
    compare: list[str] | None = Field(default=None, max_length=2)
    samples: NonNegativeInt | None = None
    sample_tokens: int | None = Field(default=None, ge=16)
    most_texts: int | None = Field(default=None, ge=25)

    seed: int = Field(default=0, ge=0, lt=2**31)
    workers: PositiveInt | None = None
    device: str | None = None
    ray: str | None = None  # a cluster's address

    def that_shape_the_result(self) -> dict[str, str | int | float]:
        chosen = self.model_dump(exclude={"workers", "device", "ray"}, exclude_none=True)
        return {k: ",".join(v) if isinstance(v, list) else v for k, v in chosen.items()}
