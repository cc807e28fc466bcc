"""The kinds of model that a job can train, and those that stand in for a target."""
