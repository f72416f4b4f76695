# Files of any supported format. A reader option that is null is detected from the files.
_target_: spanwise.pipeline.Input
path: ??? # a file, directory, glob, URL or list of them; `{span}` in a glob groups files into spans
format: auto # tfrecord, dataset (a TFDS directory), csv, json, parquet, arrow, avro, excel or image_folder
window: null # read only this many of the latest spans
start_span: null # the first span to read, for a backfill
end_span: null # the last span to read; `window` counts back from it
pinned: null # the spans that a saved config repeats; null reads the current ones
exclude_spans: null # spans to skip, such as `[2024-06-12]`; file paths if there is no `{span}`
columns: null # read only these columns
exclude: null # omit these columns
schema: null # a TensorFlow Metadata schema file that sets the column types
on_bad_rows: error # skip continues after unreadable rows, and lists them in set-aside.jsonl
pool_splits: false # allow a split rule to mix files that are already split, such as train.csv and test.csv

# Row-wise SQL, applied in this order, and before columns and exclude
join: null # left joins with lookup tables, such as `[{path: weather.csv, keys: [origin]}]`
derive: null # new columns as SQL, such as `{is_late: "arr_delay > 15"}`
filter: null # a SQL condition for the rows to keep

# TFRecord and TFDS directories
max_record_bytes: 1073741824 # TFRecord: the maximum record size, below 2 GiB
split: all # TFDS directory: the part to read, such as `train[:10%]`

# Tables
types: null # the types of some columns, such as `{zip: string}`
keep_index: null # true reads an unnamed column of row numbers, which pandas and R write
rows_key: null # JSON: the key of the array of rows, such as `result.data`; `.` reads the document as one row
sheet: null # workbook: the sheet to read, if several have content

# CSV and JSON
encoding: null # CSV, JSON: the text encoding if it is not UTF-8, such as cp1252
date_order: null # CSV, JSON: day_first or month_first, for dates such as 03/04/2024

# CSV
separator: null # CSV: one character, tab or space
quote: null # CSV: the quote character; none disables quoting
escape: null # CSV: the escape character, if quotes are not doubled
decimal: null # CSV: the decimal mark, `.` or `,`
missing_values: null # CSV: the strings that are null in every column, instead of the default markers
header_line: null # CSV: the line with the column names, counted from 1; 0 if there is none
first_data_line: null # CSV: the line of the first data row
footer_rows: null # CSV: how many rows to drop from the end of each file
column_names: null # CSV: the column names, if the file has none or to replace them
