"""All back ends give the same features for random recipes and tables.

To cover another back end, add a function to `BACKENDS`.
"""

import datetime
import functools
import json
import math
import pickle
import random

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
import pytest

from spanwise import preprocess
from spanwise.core import ConfigError
from spanwise.preprocess import program as ir
from spanwise.preprocess._backends.onnx_model import build_model

WORDS = [
    "a",
    "B",
    "ab",
    "Oslo",
    "ÉTÉ",
    "İz",
    "ΟΔΟΣ",
    "ΣΑΣ'Σ.",
    "产品很好",
    "日本語x1",
    "😀",
    "e\u0301",
]
FLOAT_COLUMNS = ["double", "single", "constant", "vector", "floats", "point/x", "grid", "nested"]
INTEGER_COLUMNS = ["integer", "large", "unsigned", "flag", "integers"]
TEXT_COLUMNS = ["word", "text", "words", "point/name"]
TIME_COLUMNS = ["time", "date"]
VARIABLE_LENGTH_COLUMNS = ["floats", "integers", "words", "nested"]


def make_table(generator, row_count, word_count):
    """Return columns of every type, with nulls, NaN, infinities and non-ASCII text."""

    def make_column(make_value, data_type=None, null_rate=0.15):
        values = [
            None if generator.random() < null_rate else make_value() for _ in range(row_count)
        ]
        return pa.array(values, data_type)

    def make_float():
        return round(generator.gauss(0, 3) ** generator.choice([1, 1, 3]), 1)

    def make_any_float():
        special = [math.nan, math.inf, -math.inf, 0.7, 0.0]
        return generator.choice(special) if generator.random() < 0.2 else make_float()

    def make_word():
        return generator.choice(WORDS[:word_count])

    def make_list(make_item, min_length=0):
        return [make_item() for _ in range(generator.randint(min_length, 4))]

    def make_integer():
        return generator.randint(-3, word_count)

    point = pa.struct({"x": pa.float64(), "name": pa.string()})
    return pa.table(
        {
            "double": make_column(make_any_float, pa.float64()),
            "single": make_column(make_any_float, pa.float32()),
            "constant": make_column(lambda: 2.5, pa.float64()),
            "integer": make_column(make_integer, pa.int32()),
            "large": make_column(lambda: 2**60 + 256 * make_integer() + 1, pa.int64()),
            "unsigned": make_column(lambda: 2**63 + 4096 * make_integer() + 1, pa.uint64()),
            "flag": make_column(lambda: generator.random() < 0.5, pa.bool_()),
            "word": make_column(make_word, pa.string()).dictionary_encode(),
            "text": make_column(
                lambda: generator.choice([" ", ", ", "-"]).join(make_list(make_word, 1)),
                pa.string(),
            ),
            "time": make_column(
                lambda: generator.randint(-(10**12), 3 * 10**12), pa.timestamp("ms", "Europe/Oslo")
            ),
            "date": make_column(lambda: generator.randint(-30_000, 30_000), pa.date32()),
            "vector": make_column(
                lambda: [make_any_float() for _ in range(3)], pa.list_(pa.float32()), 0
            ),
            "grid": make_column(
                lambda: [[make_float()] * 2] * 2, pa.list_(pa.list_(pa.float64(), 2), 2), 0
            ),
            "floats": make_column(lambda: make_list(make_float), pa.list_(pa.float64())),
            "integers": make_column(lambda: [*make_list(make_integer), None], pa.list_(pa.int64())),
            "words": make_column(lambda: make_list(make_word), pa.list_(pa.string())),
            "nested": make_column(
                lambda: make_list(lambda: make_list(make_float, 1)),
                pa.list_(pa.list_(pa.float64())),
            ),
            "point": make_column(lambda: {"x": make_any_float(), "name": make_word()}, point),
            "label": make_column(make_float, pa.float64()),
        }
    )


def make_steps(generator, column):
    """Return a random valid list of steps for `column`."""
    choose = generator.choice
    kind = "text" if column in TEXT_COLUMNS else "floats" if column in FLOAT_COLUMNS else "integers"
    kind = "times" if column in TIME_COLUMNS else kind
    steps, is_list, has_vocabulary = [], column in VARIABLE_LENGTH_COLUMNS, False
    for _ in range(generator.randint(0, 4)):
        per = choose([None, None, "word", "integer"])
        choices = [("is_missing", "ids")]
        if not is_list:
            choices += [({"fill_missing": choose([None, "most_frequent"])}, kind)]
        if kind == "text":
            choices += [
                ("lowercase", kind),
                ({"tokenize": choose([None, True])}, kind),
                ({"ngrams": choose([1, 2, 3])}, kind),
            ] * 2
        else:
            choices += [
                ({"z_score": per}, "floats"),
                ({"robust_scale": per}, "floats"),
                ({"min_max": {"min": choose([None, -2]), "per": per}}, "floats"),
                (choose(["gaussian", "log", {"clip": {"min": -0.7, "max": 2}}]), "floats"),
                ({"bucketize": {"num_buckets": choose([1, 2, 7]), "per": per}}, "ids"),
                ({"apply_buckets": choose([[], [0, 2], [-1.5, 0.7, 0.7, 3]])}, "ids"),
            ]
        if kind != "text" and not is_list:
            choices += [({"fill_missing": choose(["mean", "median"])}, "floats")]
        if kind != "floats":
            choices += [
                ({"hash": 11}, "ids"),
                ({"count_encode": choose([True, False])}, "floats"),
                ({"target_encode": choose([0, 3])}, "floats"),
            ]
        if kind != "floats" and not has_vocabulary:
            options = choose([{}, {"top_k": 3, "approximate": True}, {"frequency_threshold": 4}])
            options |= {"num_oov_buckets": choose([0, 1, 1, 1, 3])}
            options |= {"reserved_tokens": choose([None, [7, 1]])}
            choices += [({"vocabulary": options}, "ids")] * 3
        if kind == "ids":
            choices += [("one_hot", "floats")] * 4
        if kind == "times":
            part = choose(["hour", "day_of_week", "day_of_month", "month"])
            time_zone = choose([None, "America/New_York", "+05:30"])
            choices += [({"time_part": {"part": part, "time_zone": time_zone}}, "ids")] * 8
        step, kind = choose(choices)
        name = step if isinstance(step, str) else next(iter(step))
        is_list = name in ("tokenize", "ngrams") or (
            is_list and name not in ("one_hot", "is_missing")
        )
        has_vocabulary |= name == "vocabulary"
        steps.append(step)
    return steps


def make_recipe(generator):
    columns = FLOAT_COLUMNS + INTEGER_COLUMNS + TEXT_COLUMNS * 2 + TIME_COLUMNS
    steps = {
        f"feature_{index}": [{"from": column}, *make_steps(generator, column)]
        for index, column in enumerate(columns)
    }
    steps["word"] = [{"vocabulary": 5}, "one_hot"]
    steps["crossed"] = [{"cross": ["point/name", "integer", "flag"]}, "vocabulary"]
    steps["matrix"] = [{"concatenate": ["word", "integer", "grid", "double"]}]
    steps["integer"] = ["z_score"]
    return preprocess.Recipe(steps, label="label")


def nest_columns(row, outputs):
    """Return one row by feature, with the columns of a nested list joined again."""
    features = {}
    for output in outputs:
        values, *levels = (row[field.name] for field in output.fields)
        for lengths in reversed(levels):
            items = iter(values)
            values = [[next(items) for _ in range(length)] for length in lengths]
        features[output.name] = values
    return features


def run_arrow(fitted, table):
    return [nest_columns(row, fitted.program.outputs) for row in fitted.apply(table).to_pylist()]


def run_rows(fitted, table):
    return [nest_columns(fitted.apply_row(r), fitted.program.outputs) for r in table.to_pylist()]


def get_missing_marker(dtype):
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if dtype.kind == "i" else np.iinfo(dtype).max
    return "" if dtype.kind == "O" else math.nan


def pad_rows(rows, row_shape, dtype):
    """Return nested Python lists as a dense array, without their null items."""
    marker, shape, level = get_missing_marker(dtype), [len(rows)], rows
    for size in row_shape:
        level = [[item for item in items or [] if item is not None] for items in level]
        shape.append(size or max(map(len, level), default=0))
        level = [item for items in level for item in items]
    array = np.full(shape, marker, dtype)

    def assign_items(index, value):
        if len(index) <= len(row_shape):
            for position, item in enumerate(item for item in value or [] if item is not None):
                assign_items((*index, position), item)
        elif value is not None:
            array[index] = value

    for index, row in enumerate(rows):
        assign_items((index,), row)
    return array


def run_onnx(fitted, table):
    """Return the features that ONNX can express, as padded arrays."""
    outputs = [
        output
        for output in fitted.serving_program.outputs
        if not any(isinstance(node.primitive, ir.Hash) for node in ir.Program((output,)).nodes)
    ]
    if len(outputs) < len(fitted.serving_program.outputs):
        with pytest.raises(ConfigError, match="cannot express the step hash"):
            fitted.to_onnx()
    model = build_model(ir.Program(tuple(outputs)))
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    feeds, table = {}, table.flatten()
    for value in model.graph.input:
        column, tensor_type = table[value.name.replace("/", ".")], value.type.tensor_type
        if pa.types.is_temporal(column.type):
            column = column.cast(f"int{column.type.bit_width}")
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor_type.elem_type)
        feeds[value.name] = pad_rows(
            column.to_pylist(), fitted.program.inputs[value.name].shape, dtype
        )
    names = json.loads(session.get_modelmeta().custom_metadata_map["spanwise.outputs"])
    return dict(zip(names, session.run(list(names.values()), feeds), strict=True))


@functools.lru_cache(maxsize=1)
def load_saved_model(fitted):
    """Return the TensorFlow transform of `fitted`. Pickling exports it as a SavedModel."""
    transform = pytest.importorskip("spanwise.transform")
    return pickle.loads(pickle.dumps(transform.convert_recipe(fitted)))


def run_tensorflow(fitted, table):
    result = load_saved_model(fitted).apply(table)
    assert result.schema == fitted.schema
    return [nest_columns(row, fitted.program.outputs) for row in result.to_pylist()]


BACKENDS = {"row": run_rows, "onnx": run_onnx, "tensorflow": run_tensorflow}
"""Each returns a list of rows as `run_arrow` does, or a dict of padded arrays."""


def to_comparable(value):
    """Return times as the integers that a program computes on, and bytes as text."""
    if isinstance(value, list):
        return [to_comparable(item) for item in value]
    if isinstance(value, datetime.date):
        is_timestamp = isinstance(value, datetime.datetime)
        return pa.scalar(value, pa.timestamp("ms", "UTC") if is_timestamp else pa.date32()).value
    return value.decode() if isinstance(value, bytes) else value


def assert_same_values(actual, expected, message):
    if isinstance(expected, list):
        assert len(actual) == len(expected), message
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_same_values(actual_item, expected_item, message)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-6, abs=1e-6, nan_ok=True), message
    else:
        assert actual == expected, message


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("seed", range(12))
def test_backend_agrees_with_arrow(seed, backend, tmp_path):
    generator = random.Random(seed)
    recipe = make_recipe(generator)
    previous = preprocess.fit(recipe, make_table(generator, 40, 4)) if seed % 3 == 0 else None
    fitted = preprocess.fit(recipe, make_table(generator, 60, 9), previous)
    fitted.save(tmp_path)
    restored = pickle.loads(pickle.dumps(preprocess.load(tmp_path)))
    table = make_table(generator, 30, len(WORDS))
    all_null = pa.table(
        {
            n: table[n][:1] if n in ("vector", "grid") else pa.nulls(1, table[n].type)
            for n in table.column_names
        }
    )
    for batch in (table, all_null) if seed % 4 else (table, table[:0]):
        expected_rows, actual = run_arrow(fitted, batch), BACKENDS[backend](restored, batch)
        for output in fitted.serving_program.outputs:
            name, expected = output.name, [row[output.name] for row in expected_rows]
            message = f"{name}: {recipe.columns[name]}"
            if isinstance(actual, list):
                assert_same_values([row[name] for row in actual], expected, message)
            elif name in actual:
                padded = pad_rows(to_comparable(expected), output.node.shape, actual[name].dtype)
                if output.id_range:
                    padded[padded == get_missing_marker(padded.dtype)] = -1
                assert_same_values(actual[name].tolist(), padded.tolist(), message)
