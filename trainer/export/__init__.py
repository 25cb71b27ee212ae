"""From the trained network to the model folder."""
