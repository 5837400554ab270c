"""The heads that decide on an image's histogram of clusters (Deselaers et al.)."""
