import random

import pyarrow as pa
import pytest

from spanwise.preprocess._backends.farmhash import hash_bytes, hash_strings


def test_hash_matches_tensorflow_at_every_length():
    tf = pytest.importorskip("tensorflow")
    generator, bucket_count = random.Random(0), 2**63 - 1
    values = [generator.randbytes(size) for size in (*range(300), 4096, 5000)]
    expected = tf.strings.to_hash_bucket_fast(values, bucket_count).numpy().tolist()
    sliced = pa.array([b"skipped", *values], pa.large_binary())[1:]
    assert (hash_strings(sliced) % bucket_count).tolist() == expected
    assert [hash_bytes(value) % bucket_count for value in values] == expected
