"""The membership attacks."""
