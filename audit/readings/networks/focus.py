"""How closely a stored sum is taken to follow the gradients of the finished network."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Focus:
    temperature: float  # for the shares of a record's rival classes
    gate_width: float  # over which a ReLU opens, as a share of the spread of its layer's units
    step_power: float  # of a unit's mean square gradient, by which its steps were scaled
    # Added to each direction's variance before whitening, as a share of their mean.
    input_floor: float
    output_floor: float


# Weights sum over the whole training, in which a record's rivals and open units changed. Adam's
# steps have a power of -0.5 and SGD's of 0.
BLURRED = Focus(4.0, 0.2, -0.25, 0.1, 0.5)
# An optimiser's momentum sums the plain gradients of the last few batches.
SHARP = Focus(1.0, 0.01, 0.0, 0.01, 0.01)
