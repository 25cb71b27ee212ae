"""From a run's embeddings and a person's decisions to the label of every item."""
