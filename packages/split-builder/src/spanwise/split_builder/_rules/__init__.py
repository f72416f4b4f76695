"""Rules that assign each row to a split."""
