import numpy as np

from spanwise import split_builder as sb


def test_shard_counts_match_tfds(tfds):
    reference = tfds.core.utils.shard_utils.ShardConfig()
    for size in (0, 127 << 20, 128 << 20, 5 << 30, 70 << 30, 1 << 40, 3 << 40):
        for count in (5000, 10**7):
            actual = sb.DatasetOptions().compute_shard_lengths(count, size)
            assert len(actual) == reference.get_number_shards(size, count)
    assert sb.DatasetOptions(num_shards=4).compute_shard_lengths(10, 0) == [2, 3, 3, 2]
    assert sb.DatasetOptions(shard_bytes=400).compute_shard_lengths(10, 840) == [3, 4, 3]


def test_numpy_integer_options_are_converted_to_int():
    options = sb.DatasetOptions(num_shards=np.int64(2), seed=np.uint8(3))
    assert [type(options.num_shards), type(options.seed)] == [int, int]
