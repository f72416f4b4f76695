"""The output directory of a run, and the baseline that the next run loads from it."""
