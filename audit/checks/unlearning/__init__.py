"""Whether a model behaves as if it had never seen some records."""
