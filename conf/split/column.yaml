# Split by the value of a column.
_target_: spanwise.split_builder.ColumnSplit
column: ??? # the column to split by
values: ??? # the values of each split, such as `{train: [a, b], test: [c]}`
default: null # the split of any other value; null makes such a value an error
