"""The map phase of the shuffle: rows get sort keys and are encoded into sorted runs."""
