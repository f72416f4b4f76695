"""The order of an epoch, and its division among steps, ranks and workers."""
