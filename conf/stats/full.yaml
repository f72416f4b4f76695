# Also detect semantic domains and compute correlations.
defaults:
  - default
  - _self_

enable_semantic_domain_stats: true
enable_correlations: true
