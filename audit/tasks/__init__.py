"""What a model predicts, and how its answers are read. Each task is one file."""
