"""What the numbers in a fitted model say about each candidate for its training set."""
