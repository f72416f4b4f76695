"""Conversion of keyed Python examples to Arrow chunks, in memory or in files."""
