"""The command line: overrides, config, sweeps and terminal output."""
