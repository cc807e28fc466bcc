"""Finding a request's people in the registry and in the data files."""
