import gc
import gzip
import io

import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from spanwise import transform as tft
from spanwise.core import ConfigError, DataError
from spanwise.tfrecord_io import RecordWriter


def make_vocabulary_fn(**options):
    return lambda f: {"id": tft.compute_and_apply_vocabulary(f["s"], **options)}


@pytest.mark.parametrize("options", [{}, {"store_frequency": True}])
@pytest.mark.parametrize(
    "tokens",
    [[b""], [b"a\nb", b"a", b"", b"a\r", b" a b "], [b"\xff\x00", b"\t", b" ", b"\x1c", b"a b"]],
)
def test_arbitrary_bytes_round_trip(tmp_path, tokens, options):
    function = make_vocabulary_fn(vocab_filename="v", file_format="tfrecord_gzip", **options)
    tft.analyze(function, {"s": tokens}).save(tmp_path)
    loaded = tft.load(tmp_path)
    assert loaded.vocabulary_by_name("v") == sorted(tokens, reverse=True)
    outputs = loaded.apply({"s": [*sorted(tokens, reverse=True), b"other"]})
    assert outputs["id"].to_pylist() == [*range(len(tokens)), -1]


@settings(max_examples=10)
@given(st.lists(st.binary(max_size=2), min_size=1))
def test_ids_are_ordered_by_count_then_bytes(tokens):
    order = sorted(set(tokens), key=lambda token: (tokens.count(token), token), reverse=True)
    function = make_vocabulary_fn(file_format="tfrecord_gzip")
    outputs = tft.analyze(function, {"s": tokens}).apply({"s": tokens})
    assert outputs["id"].to_pylist() == list(map(order.index, tokens))


def test_empty_vocabulary_has_size_0_and_warns(tmp_path):
    with pytest.warns(UserWarning, match="'v' is empty"):
        fitted = tft.analyze(
            make_vocabulary_fn(vocab_filename="v", frequency_threshold=9), {"s": ["a", ""]}
        )
    fitted.save(tmp_path)
    assert (tmp_path / "transform_fn" / "assets" / "v").read_bytes() == b""
    assert fitted.vocabulary_size_by_name("v") == 0
    assert tft.load(tmp_path).apply({"s": ["a", ""]})["id"].to_pylist() == [-1, -1]


def test_ids_of_previous_fit_are_preserved(tmp_path):
    def extended_fn(f):
        return {"other": tft.compute_and_apply_vocabulary(f["t"])} | make_vocabulary_fn()(f)

    tft.analyze(make_vocabulary_fn(), {"s": list("aaabbc")}).save(tmp_path)
    later = {"s": list("eeeeddccca"), "t": list("xxxxxxxxxa")}
    probe = {"s": list("abcde"), "t": list("axxxx")}
    result = tft.analyze(extended_fn, later, previous=tft.load(tmp_path)).apply(probe).to_pydict()
    assert result == {"id": [0, 1, 2, 4, 3], "other": [1, 0, 0, 0, 0]}
    assert tft.analyze(extended_fn, later).apply(probe)["id"].to_pylist() == [3, -1, 1, 2, 0]


def test_preserved_ids_respect_top_k_and_reserved_tokens():
    def fit(text, previous=None, reserved=("<pad>",)):
        function = make_vocabulary_fn(vocab_filename="v", top_k=3, reserved_tokens=reserved)
        return tft.analyze(function, {"s": list(text)}, previous=previous)

    first = fit("aab")
    assert fit("zzzyyx", first).vocabulary_by_name("v") == [b"<pad>", b"a", b"b", b"z"]
    with pytest.raises(ConfigError, match="reserved tokens of 'v'"):
        fit("ab", first, ["<start>"])


def encode_records(*tokens):
    framed = io.BytesIO()
    with RecordWriter(framed) as writer:
        writer.write(tokens)
    return gzip.compress(framed.getvalue())


@pytest.mark.parametrize(
    ("content", "file_format"),
    [
        (b"7\n8", "text"),
        (b"\xef\xbb\xbf7\r\n8\r\n\r\n\r\n", "text"),
        (encode_records(b"7", b"8"), "tfrecord_gzip"),
    ],
    ids=["plain", "from a spreadsheet", "records"],
)
def test_user_vocabulary_file_formats(tmp_path, content, file_format):
    (tmp_path / "v").write_bytes(content)
    for tokens in (["8", "7", ""], [8, 7, 0]):
        result = tft.apply_vocabulary(tf.constant(tokens), tmp_path / "v", file_format=file_format)
        assert result.numpy().tolist() == [1, 0, -1]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v", "7\n8\n".encode("utf-16"), "is UTF-16 or compressed"),
        ("v", encode_records(b"7"), "is UTF-16 or compressed"),
        ("v", b"7\neight\n", "is applied to integers"),
        ("v", b"7\n07\n", "holds a token twice"),
        ("v", b"\n", "is empty"),
        ("v.tfrecord.gz", encode_records(b"7", b"8")[:-8], "not a complete gzipped TFRecord"),
        ("v.tfrecord.gz", gzip.compress(b"7\n8\n" * 9), "not a complete gzipped TFRecord"),
        ("v.tfrecord.gz", b"7\n8\n", "not a complete gzipped TFRecord"),
    ],
    ids=range(8),
)
def test_invalid_vocabulary_file_is_rejected(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises((ConfigError, DataError), match=f"{name} .*{message}"):
        tft.apply_vocabulary(tf.constant([7]), tmp_path / name)


def test_colliding_file_names_are_disambiguated(tmp_path):
    def function(f):
        return {name: tft.compute_and_apply_vocabulary(f[name], vocab_filename=name) for name in f}

    columns = {"a/b": ["x"], "a.b": ["y"], "A_B": ["z"], "../é": ["w"]}
    tft.analyze(function, columns).save(tmp_path)
    loaded = tft.load(tmp_path)
    assert {name: [loaded.vocabulary_by_name(name)[0].decode()] for name in columns} == columns
    assert len(list((tmp_path / "transform_fn" / "assets").iterdir())) == 4
    model = tf.saved_model.load(tmp_path / "transform_fn")
    arguments = model.signatures["serving_default"].structured_input_signature[1]
    assert set(arguments) == {"a_b", "a_b_", "A_B__", "f_____"}


def test_vocabulary_can_be_applied_in_loop(tmp_path):
    def function(f):
        path = tft.vocabulary(f["s"])
        look_up = lambda token: tft.apply_vocabulary(token, path, num_oov_buckets=2)  # noqa: E731
        return {"id": tf.map_fn(look_up, f["s"], fn_output_signature=tf.TensorSpec([], tf.int64))}

    tft.analyze(function, {"s": list("aab")}).save(tmp_path)
    assert tft.load(tmp_path).apply({"s": list("ba")})["id"].to_pylist() == [1, 0]


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_vocabulary_file_in_loop_and_dataset_initializer(tmp_path):
    (tmp_path / "own.txt").write_text("a\nb\n")

    def lookup_in_file(token):
        return tft.apply_vocabulary(token, tmp_path / "own.txt")

    def from_dataset(tokens, path):
        pairs = tf.data.TFRecordDataset(path, "GZIP").enumerate().map(lambda n, token: (token, n))
        table = tf.lookup.StaticHashTable(tf.data.experimental.DatasetInitializer(pairs), -1)
        return table.lookup(tokens), table.size()

    def function(f):
        path = tft.vocabulary(f["s"], file_format="tfrecord_gzip")
        return {
            "own": tf.map_fn(lookup_in_file, f["s"], fn_output_signature=tf.int64),
            "fitted": tft.apply_vocabulary(f["s"], path, lookup_fn=from_dataset),
        }

    tft.analyze(function, {"s": ["b", "c"]}).save(tmp_path / "t")
    result = tft.load(tmp_path / "t").apply({"s": ["a", "b", "c"]}).to_pydict()
    assert result == {"own": [0, 1, -1], "fitted": [-1, 1, 0]}


def test_fit_can_be_garbage_collected_during_graph_construction():
    fitted = tft.analyze(make_vocabulary_fn(), {"s": ["a"]})
    fitted.apply({"s": "a"})
    with tf.Graph().as_default() as graph:
        del fitted
        gc.collect()
    assert graph.get_operations() == []


def test_approximate_vocabulary_finds_heavy_hitters():
    tokens = pa.concat_arrays([pa.array(range(40_000)), pa.array([7] * 90 + [11] * 50)])

    def function(f):
        experimental = tft.experimental
        return {
            "id": experimental.compute_and_apply_approximate_vocabulary(
                f["s"], top_k=2, vocab_filename="v"
            )
        }

    assert tft.analyze(function, {"s": tokens}).vocabulary_by_name("v") == [b"7", b"11"]


@pytest.mark.parametrize("option", ["top_k", "frequency_threshold"])
def test_numeric_option_may_be_a_string(fit_and_apply, option):
    outputs = fit_and_apply(make_vocabulary_fn(**{option: "2"}), {"s": list("xxxyyz")})
    assert outputs["id"] == [0, 0, 0, 1, 1, -1]


def test_integer_vocabulary_accepts_string_reserved_tokens():
    function = make_vocabulary_fn(vocab_filename="v", reserved_tokens=["<pad>"])
    first = tft.analyze(function, {"s": [7, 7, 8]})
    second = tft.analyze(function, {"s": [9, 8]}, previous=first)
    assert second.vocabulary_by_name("v") == [b"<pad>", b"7", b"8", b"9"]
    assert second.apply({"s": [7, 9, 0]})["id"].to_pylist() == [1, 3, -1]


def test_mutual_information_supports_multiple_labels_per_row():
    def function(f):
        return make_vocabulary_fn(labels=f["labels"], top_k=1, vocab_filename="v")(f)

    data = {
        "s": [["the", "goal"], ["the"], ["the", "a"], ["a"]] * 5,
        "labels": [[1, 2], [0], [0], [0]] * 5,
    }
    assert tft.analyze(function, data).vocabulary_by_name("v") == [b"goal"]
    with pytest.raises(DataError, match="deduplicate_tensor_per_row"):
        tft.analyze(function, {"s": [["a", "a", "a"], []], "labels": [0, 1]})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (make_vocabulary_fn(top_k=0), "top_k must be"),
        (make_vocabulary_fn(top_k="2.5"), "top_k must be an integer"),
        (make_vocabulary_fn(top_k="all"), "top_k must be a number"),
        (make_vocabulary_fn(frequency_threshold="nan"), "frequency_threshold must be at least 0"),
        (make_vocabulary_fn(coverage_top_k=1), "key_fn must be set together"),
        (make_vocabulary_fn(file_format="csv"), "file_format must be"),
        (make_vocabulary_fn(reserved_tokens=["a", "a"]), "twice"),
        (
            lambda f: (
                make_vocabulary_fn(vocab_filename="v")(f)
                | make_vocabulary_fn(vocab_filename="v")(f)
            ),
            "two vocabularies",
        ),
        (lambda f: {"id": tft.apply_vocabulary(f["s"], "absent.txt")}, "nor a local file"),
        (lambda f: {"z": tft.scale_to_z_score(f["s"])}, "needs numbers, not string"),
        (lambda f: {"id": tft.vocabulary(tf.strings.to_number(f["s"]))}, "strings or integers"),
    ],
)
def test_invalid_options_are_rejected(function, message):
    with pytest.raises(ConfigError, match=message):
        tft.analyze(function, {"s": ["a"]})
