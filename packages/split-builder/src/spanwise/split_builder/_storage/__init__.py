"""The dataset on disk: options, shard formats, metadata, commit and reading."""
