"""An erasure case, its history and its result."""
