"""The base class of all formats, its partition state, and schema resolution."""
