"""Benchmarks of Spanwise against its peers. Run `tools/bench`; see docs/benchmarks.md."""
