"""Where work runs, and where what it derives is kept."""
