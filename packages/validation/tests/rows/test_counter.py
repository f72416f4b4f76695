import datetime
import decimal
import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise.core import scan
from spanwise.validation import RowChecker, RowExamples


@pytest.mark.parametrize(
    ("feature", "column", "rows"),
    [
        ("type: INT int_domain {max: 5}", [[1, 9], None, [], [6, 7]], [0, 3]),
        (
            "type: INT int_domain {max: 5}",
            pa.array([[9, 9], [1, 2], None, [1, 6]], pa.list_(pa.int8(), 2)).slice(1),
            [2],
        ),
        (
            "type: INT value_counts {value_count {} value_count {min: 1}}",
            [[[1]], [[1], []], None],
            [1],
        ),
        ("type: INT shape {dim {size: 2}}", [[1, 2], [1], None], [1, 2]),
        ("type: INT", ["1", " +2 ", "x", "1.0", "9" * 19, None], [2, 3, 4]),
        ("type: FLOAT float_domain {max: 0.1}", [0.1, 0.11, float("nan")], [1]),
        ("type: FLOAT float_domain {min: 1}", [decimal.Decimal("0.5"), decimal.Decimal(2)], [0]),
        (
            "type: INT int_domain {min: 1}",
            [datetime.date(1970, 1, 1), datetime.date(2024, 1, 1)],
            [0],
        ),
        ("type: INT bool_domain {}", [True, False], []),
        (
            'type: BYTES string_domain {value: "é"}',
            pa.array(["é", "e", None], pa.string_view()),
            [1],
        ),
        (
            "type: BYTES string_domain {} distribution_constraints {min_domain_mass: 0}",
            ["é😀\n".encode(), b"\xc3", b"\xed\xa0\x80"],
            [1, 2],
        ),
        ("type: BYTES image_domain {max_image_byte_size: 2}", [b"ab", b"abc"], [1]),
        (
            'type: STRUCT struct_domain {feature {name: "a" type: INT presence {min_fraction: 1}}}',
            [[{"a": 1}], None, [{"a": 1}, {"a": None}]],
            [2],
        ),
        (
            'type: STRUCT struct_domain {feature {name: "value" type: INT int_domain {max: 1}}}',
            pa.array([[("k", 1)], [("k", 2)]], pa.map_(pa.string(), pa.int64())),
            [1],
        ),
    ],
)
def test_rules_match_values_in_any_arrow_layout(
    get_example_rows, parse_schema, feature, column, rows
):
    examples = RowExamples(RowChecker(parse_schema(f'feature {{name: "x" {feature}}}')))
    findings = examples.result(examples.add(examples.create(), pa.record_batch({"x": column})))
    assert [row for finding in findings for row in get_example_rows(finding)] == rows
    json.dumps([finding.to_json() for finding in findings], allow_nan=False)


@given(st.lists(st.lists(st.none() | st.integers(0, 9), max_size=8), min_size=1, max_size=4))
def test_examples_are_independent_of_batch_boundaries(get_example_rows, parse_schema, chunks):
    examples = RowExamples(
        RowChecker(parse_schema('feature {name: "x" type: INT int_domain {max: 5}}')), 3
    )
    batches = [pa.record_batch({"x": pa.array(piece, pa.int64())}) for piece in chunks]
    states = [
        examples.deserialize(examples.serialize(examples.add(examples.create(), b)))
        for b in batches
    ]
    expected = [row for row, x in enumerate(x for p in chunks for x in p) if (x or 0) > 5]
    actual = [
        (f.rows_affected, get_example_rows(f)) for f in examples.result(examples.merge(states))
    ]
    assert actual == ([(len(expected), expected[:3])] if expected else [])


def test_example_indices_span_partitions(get_example_rows, parse_schema):
    examples = RowExamples(
        RowChecker(parse_schema('feature {name: "x" type: INT int_domain {max: 299997}}'))
    )
    ((finding,),) = scan({"x": np.arange(300_000)}, [examples]).results()
    assert get_example_rows(finding) == [299_998, 299_999]
