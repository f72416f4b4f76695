"""Text vocabularies have tf.Transform's files and ids, and previous fits keep theirs."""

import pytest
import tensorflow as tf

from spanwise import preprocess
from spanwise import transform as tft

TOKENS = ["", "", "", "", "a\nb", "a\nb", "c\r", "c\r", "x", "x", "y", "z"]


def look_up_in_text_file(tokens, path):
    index = tf.lookup.TextFileIndex
    initializer = tf.lookup.TextFileInitializer(
        path, tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    table = tf.lookup.StaticHashTable(initializer, -1)
    return table.lookup(tokens), table.size()


def make_lookup_fn(analyzer=tft.vocabulary, **options):
    def look_up_tokens(inputs):
        path = analyzer(inputs["s"], vocab_filename="v", **options)
        return {
            "built_in": tft.apply_vocabulary(inputs["s"], path),
            "custom": tft.apply_vocabulary(inputs["s"], path, lookup_fn=look_up_in_text_file),
        }

    return look_up_tokens


def read_asset(fitted, name):
    return fitted.to_files()[f"transform_fn/assets/{name}"]


@pytest.mark.parametrize("analyzer", [tft.vocabulary, tft.experimental.approximate_vocabulary])
def test_unwritable_tokens_are_omitted_before_top_k(analyzer):
    fitted = tft.analyze(make_lookup_fn(analyzer, top_k=2), {"s": TOKENS})
    assert read_asset(fitted, "v") == b"x\nz\n"
    expected = [-1] * 8 + [0, 0, -1, 1]
    assert fitted.apply({"s": TOKENS}).to_pydict() == {"built_in": expected, "custom": expected}


def test_unwritable_tokens_are_omitted_from_coverage():
    function = make_lookup_fn(top_k=1, coverage_top_k=1, key_fn=lambda token: token < b"z")
    assert tft.analyze(function, {"s": TOKENS}).vocabulary_by_name("v") == [b"x", b"z"]


def test_previous_fit_keeps_ids_of_unwritable_tokens(tmp_path):
    def make_vocabulary(inputs):
        options = {"vocab_filename": "v", "file_format": "tfrecord_gzip"}
        return {"id": tft.compute_and_apply_vocabulary(inputs["s"], **options)}

    # Previous releases stored a text vocabulary with these tokens in this format.
    tft.analyze(make_vocabulary, {"s": ["", "", "", "x", "x", "a\nb"]}).save(tmp_path)
    for _ in range(2):
        previous = preprocess.load_vocabularies(tmp_path)
        tft.analyze(make_lookup_fn(), {"s": ["y", "c\r"]}, previous=previous).save(tmp_path)
    outputs = tft.load(tmp_path).apply({"s": ["", "x", "a\nb", "y", "c\r"]}).to_pydict()
    assert outputs == {"built_in": [0, 1, 2, 3, -1], "custom": [-1, 1, -1, 3, -1]}


def test_empty_reserved_token_keeps_its_id(fit_and_apply):
    outputs = fit_and_apply(make_lookup_fn(reserved_tokens=["", "<unk>"]), {"s": ["", "x"]})
    assert outputs == {"built_in": [0, 2], "custom": [-1, 2]}


@pytest.mark.filterwarnings("ignore:the vocabulary 'v' is empty")
def test_vocabulary_of_only_empty_tokens_can_be_applied(tmp_path):
    def encode_one_hot(inputs):
        outputs = make_lookup_fn()(inputs)
        depth = tf.cast(tft.experimental.get_vocabulary_size_by_name("v"), tf.int32)
        return outputs | {"one_hot": tf.one_hot(outputs["built_in"], depth)}

    tft.analyze(encode_one_hot, {"s": ["", ""]}).save(tmp_path)
    assert tft.TFTransformOutput(tmp_path).vocabulary_size_by_name("v") == 0
    outputs = tft.load(tmp_path).apply({"s": ["", "a"]}).to_pydict()
    assert outputs == {"built_in": [-1, -1], "custom": [-1, -1], "one_hot": [[], []]}


def test_key_counts_with_empty_key_are_text():
    def count_keys(inputs):
        tft.count_per_key(inputs["s"], key_vocabulary_filename="counts")
        return inputs

    assert read_asset(tft.analyze(count_keys, {"s": ["", "", "x"]}), "counts") == b"2 \n1 x\n"


def test_spaces_are_escaped_with_frequencies_and_previous_ids_are_kept():
    def make_function(**options):
        options |= {"vocab_filename": "v", "reserved_tokens": ["<no value>"]}
        return lambda inputs: {"id": tft.compute_and_apply_vocabulary(inputs["s"], **options)}

    previous = tft.analyze(make_function(), {"s": ["a b"]})
    data = {"s": ["c d", "c d", "a b"]}
    fitted = tft.analyze(make_function(store_frequency=True), data, previous=previous)
    assert read_asset(fitted, "v") == b"-1 <no value>\n1 a__SPACE__b\n2 c__SPACE__d\n"
    assert fitted.apply(data)["id"].to_pylist() == [2, 2, 1]
