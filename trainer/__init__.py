"""From shards to a finished run. Importing this package does not import torch."""
