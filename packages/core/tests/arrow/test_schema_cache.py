"""`cache_last_schema`."""

import pyarrow as pa

from spanwise.core.arrow.schema_cache import cache_last_schema


def test_only_an_identical_schema_reuses_the_result():
    item_list, element_list = (pa.list_(pa.field(name, pa.int8())) for name in ("item", "element"))
    types = [pa.int8(), pa.int16(), item_list, element_list, pa.timestamp("s", "UTC")]
    schemas = [pa.schema([("x", data_type)]) for data_type in types]
    schemas.append(schemas[-1].with_metadata({"key": "value"}))
    calls = []
    count_calls = cache_last_schema(lambda schema: calls.append(schema) or len(calls))
    for expected_count, schema in enumerate(schemas, 1):
        copy = pa.ipc.read_schema(schema.serialize())
        assert count_calls(schema) == count_calls(copy) == expected_count
