"""Classify, index and search image collections by their small patches."""

__version__ = "0.1.0"
