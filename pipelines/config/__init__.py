"""What users write: options, job files, policy files and recipes."""
