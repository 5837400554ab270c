"""From what the user names to samples and image shards."""
