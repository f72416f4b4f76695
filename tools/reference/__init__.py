"""Generators of the reference pages of the manual. Run `tools/docs`."""
