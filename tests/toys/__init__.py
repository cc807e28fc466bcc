"""A flavor, a task and a check, each whole in one file. docs/development.md walks through them."""
