"""What a result is made of, and its wording. It is all that the reports import."""
