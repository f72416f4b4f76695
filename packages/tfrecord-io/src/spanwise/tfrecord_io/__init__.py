"""TFRecord and tf.Example to and from Arrow, without TensorFlow."""

from typing import TYPE_CHECKING

from spanwise.core.lazy_exports import make_lazy_exports

if TYPE_CHECKING:
    from spanwise.core.arrow.nested import decode_type as plain_type
    from spanwise.tfrecord_io._errors import Damage, DamageError, DamageWarning, RowError
    from spanwise.tfrecord_io._options import ReadOptions, TFXReadOptions
    from spanwise.tfrecord_io._readers.detection import is_tfrecord
    from spanwise.tfrecord_io._readers.functions import (
        count_records,
        decode_examples,
        iter_batches,
        iter_record_arrays,
        iter_records,
        read_table,
    )
    from spanwise.tfrecord_io._readers.inspection import (
        FileReport,
        Inspection,
        inspect,
    )
    from spanwise.tfrecord_io._readers.record_index import RecordIndex
    from spanwise.tfrecord_io._readers.source import TFRecordSource
    from spanwise.tfrecord_io._records.record_array import frame_records, joined_bytes
    from spanwise.tfrecord_io._records.writer import RecordWriter, write_records
    from spanwise.tfrecord_io._schema.feature_layout import FeatureLayout, feature_layouts
    from spanwise.tfrecord_io._schema.float_precision import Float64Check, Rounding
    from spanwise.tfrecord_io._schema.residuals import (
        RESIDUAL_SUFFIX,
        predict_float64,
        restore_float64,
    )
    from spanwise.tfrecord_io._schema.value_types import from_wire, to_wire, wire_kind
    from spanwise.tfrecord_io._wire import DECIMAL_SCALES, SEQUENCE_COLUMN
    from spanwise.tfrecord_io._writers.example_encoder import ExampleEncoder, encode_examples
    from spanwise.tfrecord_io._writers.table_writer import WriteResult, write_table
else:
    __getattr__, __dir__ = make_lazy_exports(__name__)

__all__ = [
    "DECIMAL_SCALES",
    "RESIDUAL_SUFFIX",
    "SEQUENCE_COLUMN",
    "Damage",
    "DamageError",
    "DamageWarning",
    "ExampleEncoder",
    "FeatureLayout",
    "FileReport",
    "Float64Check",
    "Inspection",
    "ReadOptions",
    "RecordIndex",
    "RecordWriter",
    "Rounding",
    "RowError",
    "TFRecordSource",
    "TFXReadOptions",
    "WriteResult",
    "count_records",
    "decode_examples",
    "encode_examples",
    "feature_layouts",
    "frame_records",
    "from_wire",
    "inspect",
    "is_tfrecord",
    "iter_batches",
    "iter_record_arrays",
    "iter_records",
    "joined_bytes",
    "plain_type",
    "predict_float64",
    "read_table",
    "restore_float64",
    "to_wire",
    "wire_kind",
    "write_records",
    "write_table",
]
