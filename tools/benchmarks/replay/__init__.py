"""Replays real series through the pipeline, clean and with faults, to measure the gate."""
