"""Cached Arrow fields of a decoder, so that a batch's cost depends only on its own columns."""

import itertools
from typing import Any

import numpy as np
import pyarrow as pa

from spanwise.tfrecord_io._wire import get_column_type

_TYPES = [get_column_type(code >> 2, bool(code & 2), bool(code & 1)) for code in range(16)]


class FieldCache:
    """Columns are indexed in the order of `names`. `buffer_sizes.CURSOR` defines type codes."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._fields: dict[int, pa.Field] = {}
        self._last_order: tuple[bytes | None, Any] = None, None
        self._last_schema: tuple[bytes | None, Any] = None, None

    def sort_by_name(self, indices: Any) -> Any:
        if (key := indices.tobytes()) != self._last_order[0]:
            self._last_order = key, np.array(sorted(indices.tolist(), key=self.names.__getitem__))
        return self._last_order[1]

    def get_schema(self, indices: Any, type_codes: Any) -> pa.Schema:
        codes = indices << 4 | type_codes
        if (key := codes.tobytes()) != self._last_schema[0]:
            fields, code_list = self._fields, codes.tolist()
            for code in itertools.filterfalse(fields.__contains__, code_list):
                fields[code] = pa.field(self.names[code >> 4], _TYPES[code & 15])
            self._last_schema = key, pa.schema(map(fields.get, code_list))
        return self._last_schema[1]
