import pyarrow as pa

from spanwise.core.arrow.batches import rebatch


def test_rebatch_produces_equal_batches():
    numbers = pa.record_batch({"n": range(11)})
    pieces = [numbers.slice(0, 1), numbers.slice(1, 0), numbers.slice(1, 9), numbers.slice(10)]
    assert list(rebatch(pieces, 4)) == [numbers.slice(start, 4) for start in (0, 4, 8)]
