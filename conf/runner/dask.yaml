# Beam on a Dask cluster. Needs the dask extra.
_target_: spanwise.core.beam.DaskRunner
address: null # the scheduler's, such as tcp://127.0.0.1:8786; null starts a local cluster
workers: null # processes of that local cluster; null is one for each core
options: null # Beam pipeline options
scratch: null # a directory or URL that every worker reaches
