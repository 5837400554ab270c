"""Label tables as they are published: their cells, the role of each column, and the files that they name."""
