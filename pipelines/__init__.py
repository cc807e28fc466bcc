"""The workflows, and all input and output: files, MLflow, the private store, the command line."""
