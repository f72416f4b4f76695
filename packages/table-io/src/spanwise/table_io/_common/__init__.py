"""Options, errors, streams and Arrow helpers that all layers use."""
