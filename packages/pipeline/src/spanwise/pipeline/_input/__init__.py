"""The source of a run: its files, their format and the selected columns."""
