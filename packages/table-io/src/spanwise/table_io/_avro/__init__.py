"""The Avro container format."""
