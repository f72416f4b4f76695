"""Row-wise functions, which may use the results of analyzers."""
