"""From people's files to shards, and reading shards."""
