"""The column-major table that the parser writes and the later decoding passes read.

The table is a tuple `(states, words, runs)`. Each slot has a state byte and a word. The states are:

- ABSENT.
- `kind << 4 | size`: a single value of at most 8 bytes, stored inline in the word.
- `kind << 4 | LONG`: a longer single value. The word is `size << 32 | start`.
- NEGATIVE: an integer from -2**56 to -1. The word holds the first 8 of its 10 bytes.
- RUNS: any other value. The word is the index of a header in `runs`.
"""

import numpy as np

from spanwise.core.jit import inline
from spanwise.tfrecord_io._kernels.protobuf import INT64

ABSENT, LONG, NEGATIVE, RUNS = 0, 9, INT64 << 4, 0x40

RUN = np.dtype([(name, np.uint32) for name in ("start", "size", "count", "kind")])
"""Contiguous values in a record: packed numbers, one number or one byte string.

The runs of a Feature follow a header with its `kind` and, as `size`, the run count. The Features of
a FeatureList follow another header, whose `size` counts all their headers and runs.
"""

LOWEST_BITS = 0x0101010101010101


@inline
def get_presence(states: int) -> int:
    """Given eight packed states, set the lowest bit of each byte whose state is not ABSENT."""
    return (states >> 4 | states >> 5 | states >> 6) & LOWEST_BITS
