"""The cache for custom Beam pipelines, with the API names of tf.Transform."""

from spanwise.core import import_extra

import_extra("apache_beam", extra="beam", feature="spanwise.analyzer_cache.beam")

from spanwise.analyzer_cache.beam._keys import (  # noqa: E402
    DatasetCache,
    DatasetCacheMetadata,
    DatasetKey,
    fingerprint_files,
    make_cache_entry_key,
    validate_dataset_keys,
)
from spanwise.analyzer_cache.beam._transforms import (  # noqa: E402
    ReadAnalysisCacheFromFS,
    WriteAnalysisCacheToFS,
)

__all__ = [
    "DatasetCache",
    "DatasetCacheMetadata",
    "DatasetKey",
    "ReadAnalysisCacheFromFS",
    "WriteAnalysisCacheToFS",
    "fingerprint_files",
    "make_cache_entry_key",
    "validate_dataset_keys",
]
