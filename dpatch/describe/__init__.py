"""The descriptors: from an image to its patches."""
