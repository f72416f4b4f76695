# Threads on this machine.
_target_: spanwise.core.LocalRunner
workers: null # null is one for each core
scratch: null # a directory for the shuffle's temporary files; null is the system's
