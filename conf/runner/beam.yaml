# Apache Beam: FnApiRunner, unless the options name another. Needs the beam extra.
_target_: spanwise.core.beam.BeamRunner
workers: null # null is one for each core
options: null # Beam pipeline options, such as {runner: DataflowRunner, project: my-project}
scratch: null # a directory or URL that every worker reaches; null is Beam's temp_location
driver_seconds: null # the driver runs a map itself, without a job, if it needs less time than this; null is 120, or 0 if the workers are local
