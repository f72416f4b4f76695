"""Byte ranges, blocks and schema resolution for the text formats, CSV and JSON."""
