"""The automatic choice of a recipe."""
