"""Row-wise SQL over a source: lookup joins, derived columns and a filter."""
