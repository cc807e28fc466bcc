"""The parameters of the approximate methods. Reading them loads no torch."""

from pydantic import Field, PositiveFloat, PositiveInt

from privaudit.audit.schema.part import Part


class Steps(Part):
    """How long and how fast to train. By default that follows from the original training."""

    epochs: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    batch_size: PositiveInt | None = None


class LastLayers(Steps):
    k: PositiveInt = 2


class NegGrad(Steps):
    beta: float = Field(default=0.95, ge=0, le=1)


class SalUn(Steps):
    share: float = Field(default=0.5, gt=0, le=1)


class Scrub(Steps):
    forget_epochs: PositiveInt | None = None
    temperature: PositiveFloat = 4.0


class Unsir(Steps):
    samples: PositiveInt = 1000  # of each class that stays
    noise_steps: PositiveInt = 40


class Ssd(Part):
    alpha: PositiveFloat = 10.0
    dampening: PositiveFloat = 1.0
    batch_size: PositiveInt = 64


class Svd(Part):
    alpha_retain: PositiveFloat | None = None  # searched, unless given
    alpha_forget: PositiveFloat | None = None
    spared: float | None = Field(default=None, ge=0, lt=1)  # the share of layers, from the first
    samples: PositiveInt = 900  # of the class, and of the other classes together
    trials: PositiveInt = 6
    outputs: bool = False


class Ascent(Steps):
    retain_weight: float = Field(default=1.0, ge=0)


class Npo(Ascent):
    beta: PositiveFloat = 0.1
