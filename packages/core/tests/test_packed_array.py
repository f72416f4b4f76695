"""`PackedArray`, and its serialized form."""

import numpy as np
import pytest
import xxhash

from spanwise.core import DataError, deserialize_value, digest_value, packed_array, serialize_value
from spanwise.core.packed_array import PackedArray

RANDOM = np.random.default_rng(0)
SPECIAL_VALUES = [-0.0, np.nan, np.inf, -np.inf, -1, 0.5, 256, 65536, 2**24 + 1, 5e-324, 1e308]


@pytest.fixture(params=[0, 1 << 20], ids=["compressed", "uncompressed"], autouse=True)
def _set_compression_threshold(request, monkeypatch):
    monkeypatch.setattr(packed_array, "_MIN_COMPRESSED_LENGTH", request.param)


def make_parts(seed):
    random = np.random.default_rng(seed)
    parts = [random.integers(0, 1 << bits, random.integers(200)) for bits in (1, 8, 16, 24, 60)]
    parts += [np.append(np.ones(9), value) for value in SPECIAL_VALUES]
    parts += [random.normal(size=140_000).astype(np.float32), []]
    return [np.asarray(parts[index], np.float64) for index in random.permutation(len(parts))]


@pytest.mark.parametrize("seed", range(5))
def test_slices_and_indices_return_the_original_bits(seed):
    parts, random = make_parts(seed), np.random.default_rng(seed)
    expected = np.concatenate(parts)
    packed = deserialize_value(serialize_value(PackedArray.concat(parts)))
    assert np.asarray(packed).tobytes() == expected.tobytes()
    edges = np.cumsum([0, *map(len, parts)])
    for start, stop in random.choice(edges, (100, 2)) + random.integers(-1, 2, (100, 2)):
        assert packed[start:stop].tobytes() == expected[start:stop].tobytes()
    for indices in (
        random.integers(0, len(expected), 500),
        edges[edges < len(expected)],
        edges[:0],
    ):
        assert packed.take(indices).tobytes() == expected[indices].tobytes()


@pytest.mark.parametrize(("value", "width"), [(255, 1), (256, 2), (65536, 4), (-1, 4), (0.1, 8)])
def test_chunk_has_the_narrowest_exact_type(value, width):
    assert PackedArray.pack(np.array([1.0, value])).nbytes == 2 * width


def test_sorted_floats_serialize_to_less_than_their_float32_size():
    values = np.sort(RANDOM.normal(size=(210, 5000)).astype(np.float32)).ravel()
    assert len(serialize_value(PackedArray.pack(values.astype(np.float64)))) < 0.6 * values.nbytes


def test_digest_equals_the_hash_of_the_unpacked_serialization():
    parts = make_parts(0)
    expected = xxhash.xxh3_128_hexdigest(serialize_value([b"a", np.concatenate(parts), b"b"]))
    assert digest_value([b"a", PackedArray.concat(parts), b"b"]) == expected


@pytest.mark.parametrize(
    "header", [b'"<f4",999999', b'"<f4",100001', b'"<f4",-10000', b'"<i4",100000']
)
def test_corrupt_chunk_header_is_rejected(header):
    serialized = serialize_value(PackedArray.pack(np.arange(100_000.0)))
    with pytest.raises(DataError, match="not a saved Spanwise state"):
        deserialize_value(serialized.replace(b'"<f4",100000', header))
