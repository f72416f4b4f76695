# Warnings also stop the run.
defaults:
  - default
  - _self_

fail_on: warning
