"""What the checks share: signals, scoring, the blind twin, and the verdict."""
