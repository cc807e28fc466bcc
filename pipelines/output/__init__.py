"""Where a result goes: files, MLflow, and private files."""
