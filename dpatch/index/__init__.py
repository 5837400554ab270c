"""The sharded index: one shard's cells, graph and search, and the router between shards."""
