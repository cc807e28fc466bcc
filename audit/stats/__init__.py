"""Arrays in, numbers out. Everywhere, a higher score means "member"."""
