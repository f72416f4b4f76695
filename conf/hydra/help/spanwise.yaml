app_name: spanwise
header: ""
footer: ""
# An interpolation in this long text would be parsed, slowly, on every run.
template: |
  Spanwise turns raw data into a checked, model-ready dataset.

  Usage: spanwise [group=choice] [option=value] ...

  Prepare a dataset (statistics, schema, checks, splits, shards and a report):
    spanwise source.path=trips.csv output=out
  Do it daily over the latest 30 days, with a fitted transform:
    spanwise source.path='days/{span}/*.csv' source.window=30 transform=auto output=out
  Only statistics, schema and report:
    spanwise pipeline=profile source.path='logs/*.tfrecord.gz' output=out
  Check new data against a previous run:
    spanwise pipeline=validate source.path=today.csv baseline=out output=checked
  Convert a file, or look inside one:
    spanwise pipeline=convert source.path=a.parquet output=b.tfrecord.gz
    spanwise pipeline=inspect source.path=b.tfrecord.gz
  Compare settings, one job for each value:
    spanwise -m split.seed=1,2,3 source.path=trips.csv output=sweep

  Groups and their choices:

  $APP_CONFIG_GROUPS
  Common options:
    source.path=PATH              a file, directory, glob or URL: CSV, JSON, Parquet, Arrow, Avro, TFRecord
    source.exclude=[a,b]          leave columns out
    split.keys=[user_id]          keep rows that share a key in one split
    split.fractions={train:0.9,test:0.1}
    validation.schema=FILE        check against a schema
    validation.constraints.fare.min=0
    validation.fail_on=error      or warning, or never
    baseline=none                 ignore the previous run
    cache.path=DIR                or cache=none
    runner.workers=4

  Flags:
    --cfg job                     show every option and its value, and run nothing
    -m                            sweep: commas separate the values
    --config-dir DIR              add custom YAML and Python files
    --config-name NAME            start from another config: -cd out -cn config repeats a run
    --version
    eval "$$(spanwise -sc install=bash)"    tab completion (also zsh and fish)

  Exit status: 0 done, 1 could not run, 3 the data failed validation.
