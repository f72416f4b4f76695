"""Fitting a recipe, and applying and storing the result."""
