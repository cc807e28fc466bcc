"""Evidence from the recipe: models trained like the version, on parts of its own members."""
