"""One small interface over the models of every library."""
