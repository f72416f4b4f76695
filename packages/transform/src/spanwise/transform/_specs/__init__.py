"""Specs of raw and transformed features, and the stored metadata of a fit."""
