"""Schema protos: accessors, tags, constraints, row rules and file I/O."""
