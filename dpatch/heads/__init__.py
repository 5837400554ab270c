"""The heads: from an image's patches to evidence for each class."""
