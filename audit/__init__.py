"""The library: records and models in, findings out. It knows nothing of MLflow or of files."""

__version__ = "0.3.0"
