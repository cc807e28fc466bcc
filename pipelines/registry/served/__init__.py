"""Models from code. Each file is copied into a model, and runs without privaudit."""
