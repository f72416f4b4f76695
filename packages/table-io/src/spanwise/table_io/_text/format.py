"""The base class of the formats whose types are inferred from text: CSV and JSON."""

from dataclasses import dataclass

from spanwise.table_io._table.format import TableFormat
from spanwise.table_io._text.partition import TextDetails, TextSpec
from spanwise.table_io._text.schema_resolution import TextSchemaResolver


@dataclass(frozen=True)
class TextFormat[Spec: TextSpec](TableFormat[Spec, TextDetails]):
    option_names = (*TableFormat.option_names, "encoding", "date_order")
    position_unit = "line"
    details_class = TextDetails
    resolver_class = TextSchemaResolver
