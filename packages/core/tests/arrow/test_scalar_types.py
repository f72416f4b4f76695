import pyarrow as pa
import pytest

from spanwise.core.arrow.scalar_types import ScalarType, classify_type

EXAMPLES = {
    ScalarType.NULL: [pa.null()],
    ScalarType.BOOLEAN: [pa.bool_()],
    ScalarType.INTEGER: [pa.int8(), pa.uint64()],
    ScalarType.FLOAT: [pa.float16(), pa.float64()],
    ScalarType.DECIMAL: [pa.decimal32(5, 2), pa.decimal256(50, 2)],
    ScalarType.TEMPORAL: [pa.date32(), pa.time64("us"), pa.timestamp("s"), pa.duration("s")],
    ScalarType.INTERVAL: [pa.month_day_nano_interval()],
    ScalarType.STRING: [pa.string(), pa.large_string(), pa.string_view()],
    ScalarType.BINARY: [pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(3)],
    ScalarType.STRUCT: [pa.struct({"string": pa.string()})],
    ScalarType.OTHER: [pa.list_(pa.string()), pa.dense_union([]), pa.uuid()],
}


@pytest.mark.parametrize("expected", ScalarType)
def test_classify_type_groups_widths_units_and_layouts(expected):
    assert set(map(classify_type, EXAMPLES[expected])) == {expected}
