"""Checks of one dataset's statistics against a schema."""
