"""The arrays of an index: one shard's cells, graph and search, and the router between shards."""
