"""`fix`: from a version that fails to one that passes."""
