"""A cache of accumulator states, so that statistics and fits read only new data."""

from spanwise.analyzer_cache._cache import AnalyzerCache
from spanwise.analyzer_cache._content_id import compute_content_id
from spanwise.analyzer_cache._store import CacheEntry

__all__ = ["AnalyzerCache", "CacheEntry", "compute_content_id"]
