"""From shards to batches: the sampler, streaming, the view cache and augmentations."""
