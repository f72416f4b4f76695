"""Sparse and weighted features."""

from tensorflow_metadata.proto.v0.schema_pb2 import Schema


def test_sparse_feature_inside_a_struct_is_checked(
    get_extra_stats, get_label_counts, compute_views
):
    sparse = {"name": "both", "index_feature": [{"name": "i"}], "value_feature": {"name": "v"}}
    schema = Schema(feature=[{"name": "s", "struct_domain": {"sparse_feature": [sparse]}}])
    data = {"s": [[{"i": [1, 2], "v": None}, {"i": [1], "v": [1.0]}], None]}
    actual = get_extra_stats(compute_views(data, schema=schema)["s.both"])
    assert actual["missing_value"].num == 1
    assert [get_label_counts(actual[f"{end}_length_diff"]) for end in ("min", "max")] == [
        {"i": 0},
        {"i": 2},
    ]
