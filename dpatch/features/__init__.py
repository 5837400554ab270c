"""From an image to vectors: points, patches, tangents and projections."""
