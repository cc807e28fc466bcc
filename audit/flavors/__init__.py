"""The libraries that models come from. Each is one file."""
