"""The audit of a dataset for leakage, overlap and data quality, and deduplication."""
