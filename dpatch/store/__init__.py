"""The format on disk, its integrity and its lock. docs/format.md describes it."""
