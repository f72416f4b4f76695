"""Checks of a span against the metric history of earlier spans."""
