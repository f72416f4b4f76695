"""Local and remote filesystems: locations, retries, checksums and atomic commits."""
