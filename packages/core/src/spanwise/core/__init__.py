"""Sources, accumulators and runners: the engine under every Spanwise package."""

from spanwise.core._accumulator import Accumulator, Cache
from spanwise.core._bisection import find_first_failure, find_invalid_indices
from spanwise.core._errors import (
    ConfigError,
    DataError,
    MissingExtraError,
    SpanwiseError,
    StorageError,
    import_extra,
)
from spanwise.core._progress import (
    ProgressListener,
    report_notice,
    report_progress,
    report_warning,
    watch_progress,
)
from spanwise.core._runners.base import Runner
from spanwise.core._runners.context import check_cancelled, get_thread_limit
from spanwise.core._runners.local import LocalRunner, MetadataRunner, parallel_map
from spanwise.core._runners.prefetch import prefetch
from spanwise.core._scan.driver import Scan, scan
from spanwise.core._serialization import (
    deserialize_value,
    digest_value,
    fingerprint,
    serialize_value,
)
from spanwise.core._sources.base import KnownSchemaSource, SettledSource, Source, map_until_settled
from spanwise.core._sources.batch_cache import cache_batches
from spanwise.core._sources.derived_partitions import SettledPartition
from spanwise.core._sources.file import FileFormat, FilePartition, FileSource, PartitionSpec
from spanwise.core._sources.file_groups import SMALL_FILE_BYTES, plan_bundles
from spanwise.core._sources.file_listing import (
    Paths,
    Span,
    list_files,
    list_spans,
    map_files,
    resolve_decoded_sizes,
)
from spanwise.core._sources.memory import TableSource, as_source
from spanwise.core._sources.metadata_cache import fingerprint_partition
from spanwise.core._sources.partition import (
    Columns,
    Partition,
    PartitionMetadata,
    Settlement,
    read_counted,
    read_together,
)
from spanwise.core._sources.split_names import SPLIT_NAMES, find_split_names, parse_split_name
from spanwise.core.arrow.conform import (
    conform_batch,
    intern_types,
    make_columnless_batch,
    make_null_column_factory,
    release_memory,
    select_fields,
)
from spanwise.core.arrow.tfmd_schema import to_arrow_schema, to_feature_type
from spanwise.core.fs.location import (
    File,
    Location,
    PathLike,
    list_relative_paths,
    read_view,
    resolve_location,
)

__all__ = [
    "SMALL_FILE_BYTES",
    "SPLIT_NAMES",
    "Accumulator",
    "Cache",
    "Columns",
    "ConfigError",
    "DataError",
    "File",
    "FileFormat",
    "FilePartition",
    "FileSource",
    "KnownSchemaSource",
    "LocalRunner",
    "Location",
    "MetadataRunner",
    "MissingExtraError",
    "Partition",
    "PartitionMetadata",
    "PartitionSpec",
    "PathLike",
    "Paths",
    "ProgressListener",
    "Runner",
    "Scan",
    "SettledPartition",
    "SettledSource",
    "Settlement",
    "Source",
    "Span",
    "SpanwiseError",
    "StorageError",
    "TableSource",
    "as_source",
    "cache_batches",
    "check_cancelled",
    "conform_batch",
    "deserialize_value",
    "digest_value",
    "find_first_failure",
    "find_invalid_indices",
    "find_split_names",
    "fingerprint",
    "fingerprint_partition",
    "get_thread_limit",
    "import_extra",
    "intern_types",
    "list_files",
    "list_relative_paths",
    "list_spans",
    "make_columnless_batch",
    "make_null_column_factory",
    "map_files",
    "map_until_settled",
    "parallel_map",
    "parse_split_name",
    "plan_bundles",
    "prefetch",
    "read_counted",
    "read_together",
    "read_view",
    "release_memory",
    "report_notice",
    "report_progress",
    "report_warning",
    "resolve_decoded_sizes",
    "resolve_location",
    "scan",
    "select_fields",
    "serialize_value",
    "to_arrow_schema",
    "to_feature_type",
    "watch_progress",
]
