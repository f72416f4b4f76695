# Reuse the statistics and fits of unchanged files.
_target_: spanwise.analyzer_cache.AnalyzerCache
path: null # a directory or URL; null is `$SPANWISE_CACHE_DIR`, or else `spanwise` in the user's cache directory
max_bytes: 4294967296 # the least recently used entries are evicted above this size
