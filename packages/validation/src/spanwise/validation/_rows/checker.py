"""`RowChecker`, which separates the valid and invalid rows of a batch."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from tensorflow_metadata.proto.v0.schema_pb2 import Schema

from spanwise.core import DataError, fingerprint
from spanwise.core.arrow.batches import filter_rows
from spanwise.core.arrow.conversion import make_string_array, to_arrow
from spanwise.core.arrow.nested import lengths_to_offsets
from spanwise.validation._options import ValidationOptions
from spanwise.validation._predicates.columns import Mask, is_text, to_compute_layout, try_cast
from spanwise.validation._predicates.predicates import CustomPredicate, NotNumeric, RowPredicate
from spanwise.validation._schema import accessors, row_rules
from spanwise.validation._schema.consistency import is_domain_compatible
from spanwise.validation._schema.constraints import apply_severities, build_effective_schema
from spanwise.validation._schema.row_rules import RowRule

_REASONS_COLUMN = "_reasons"
_CACHE_FORMAT_VERSION = 2


class RowChecker:
    """A picklable function that applies the row rules of `schema` and `options` to a batch.

    A row is invalid if it violates a rule that has no tolerance and has severity `error`. A null
    under `min_fraction: 0.9`, or a new value under an inferred domain, does not invalidate its row.

    Raises:
        ConfigError: If `options` name an unknown feature or environment.
    """

    def __init__(self, schema: Schema, options: ValidationOptions | None = None) -> None:
        options = options or ValidationOptions()
        schema = build_effective_schema(schema, options)
        shared_domains = accessors.get_shared_domains(schema)
        rules = list(row_rules.derive_composite_rules(schema))
        for path, feature in accessors.get_active_features(schema, options.environment).items():
            domain = accessors.resolve_domain(feature, shared_domains)
            domain = domain if is_domain_compatible(feature, domain) else None
            rules += row_rules.derive_feature_rules(path, feature, domain)
        self.rules = (*apply_severities(rules, options, schema), *derive_custom_rules(options))
        self.strict_rules = tuple(
            rule for rule in self.rules if rule.severity == "error" and not rule.predicate.tolerance
        )
        """The rules that make a row invalid."""
        type_rules = (rule for rule in self.strict_rules if rule.kind == "UNEXPECTED_DATA_TYPE")
        self._numeric_columns = {
            rule.predicate.path[0]: rule.predicate
            for rule in type_rules
            if isinstance(rule.predicate, NotNumeric) and len(rule.predicate.path) == 1
        }

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Return the valid rows, with the types of `output_schema`."""
        return _drop_invalid_rows(*self.evaluate_rules(batch))

    def split(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, pa.RecordBatch]:
        """Return the valid rows, and the unconverted invalid rows with a `_reasons` column.

        Raises:
            DataError: If `batch` already has a `_reasons` column.
        """
        converted, masks = self.evaluate_rules(batch)
        return _drop_invalid_rows(converted, masks), self.get_invalid_rows(batch, masks)

    def slice_invalid_rows(self, batch: pa.RecordBatch) -> Iterator[tuple[str, pa.RecordBatch]]:
        """A slice function for `StatsOptions`, with a slice `FEATURE_KIND` for each violation."""
        masks: dict[str, Mask] = {}
        for rule, mask in zip(self.strict_rules, self.evaluate_rules(batch)[1], strict=True):
            name = f"{rule.feature or rule.constraint}_{rule.kind}"
            masks[name] = mask | masks.get(name, False)
        yield from ((name, filter_rows(batch, mask)) for name, mask in masks.items() if mask.any())

    def evaluate_rules(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Mask]:
        """Return `batch` converted to `output_schema`, and a row mask for each strict rule."""
        converted = self._convert_numbers(batch)
        masks = np.zeros((len(self.strict_rules), batch.num_rows), np.bool_)
        for mask, rule in zip(masks, self.strict_rules, strict=True):
            is_custom = isinstance(rule.predicate, CustomPredicate)
            mask[:] = rule.predicate.find_violations(converted if is_custom else batch).row_mask
        return converted, masks

    def get_invalid_rows(self, batch: pa.RecordBatch, masks: Mask) -> pa.RecordBatch:
        """Return the rows that any of `masks` selects, with the reasons of the violated rules."""
        if _REASONS_COLUMN in batch.schema.names:
            raise DataError(f"the column name {_REASONS_COLUMN} is reserved; rename the column")
        is_invalid = np.any(masks, axis=0)
        violations = masks[:, is_invalid].T
        texts = [f"{rule.feature or 'the row'} {rule.reason}" for rule in self.strict_rules]
        reasons = pa.LargeListArray.from_arrays(
            to_arrow(lengths_to_offsets(violations.sum(axis=1))),
            make_string_array(texts, pa.large_string()).take(to_arrow(np.nonzero(violations)[1])),
        )
        return filter_rows(batch, is_invalid).append_column(_REASONS_COLUMN, reasons)

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        """Return the schema of the valid rows, given that of the input.

        One invalid value makes a reader infer text for a numeric column, or floats for an integer
        column. The output restores the numeric type.
        """
        for index, field in enumerate(schema):
            if (predicate := self._numeric_columns.get(field.name)) is None:
                continue
            data_type = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
            is_declared_integer = predicate.integer and not predicate.is_type_inferred
            if is_text(data_type) or (is_declared_integer and pa.types.is_floating(data_type)):
                numeric_type = pa.int64() if predicate.integer else pa.float64()
                schema = schema.set(index, pa.field(field.name, numeric_type))
        return schema

    def fingerprint(self) -> str | None:
        """Return a digest of the checker's behavior, or None if it runs user code."""
        predicates = [rule.predicate for rule in self.strict_rules]
        return fingerprint_predicates(predicates, list(self._numeric_columns))

    def _convert_numbers(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if (schema := self.output_schema(batch.schema)) == batch.schema:
            return batch
        columns = batch.columns
        for index, data_type in enumerate(schema.types):
            if columns[index].type != data_type:
                values = to_compute_layout(columns[index])
                columns[index] = try_cast(values, integer=data_type == pa.int64())
        return pa.record_batch(columns, schema=schema)


def derive_custom_rules(options: ValidationOptions) -> list[RowRule]:
    """Convert `options.row_checks` to rules."""
    rules = []
    for check in options.row_checks:
        predicate = CustomPredicate((), check.name, check.function, check.columns)
        kind, reason = "CUSTOM_VALIDATION", f"fails the check {check.name}"
        rules.append(RowRule(None, kind, check.name, 0, reason, predicate, check.severity))
    return apply_severities(rules, options)


def fingerprint_predicates(predicates: Sequence[RowPredicate], *settings: Any) -> str | None:
    """Return a cache key, or None if a predicate runs user code."""
    if any(isinstance(predicate, CustomPredicate) for predicate in predicates):
        return None
    return fingerprint("validation rows", _CACHE_FORMAT_VERSION, predicates, *settings)


def _drop_invalid_rows(batch: pa.RecordBatch, masks: Mask) -> pa.RecordBatch:
    return filter_rows(batch, ~np.any(masks, axis=0)) if masks.any() else batch
