"""TFRecord framing and compression, independent of the payload."""
