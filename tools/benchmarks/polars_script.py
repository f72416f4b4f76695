"""What a user would write instead of `prepare`: `python polars_script.py CSV [--parse-dates]`."""

import sys

import polars as pl

frame = pl.read_csv(sys.argv[1], try_parse_dates="--parse-dates" in sys.argv)
frame = frame.rechunk()  # A gather from one chunk is several times as fast.
frame.describe().write_csv("statistics.csv")
buckets = frame.hash_rows(seed=0) % 10
for name, mask in {"train": buckets < 8, "eval": buckets == 8, "test": buckets == 9}.items():
    # Shuffling indices copies the rows once, where a filter and a shuffle would copy them twice.
    frame[mask.arg_true().shuffle(seed=0)].write_parquet(f"{name}.parquet", compression="snappy")
