"""The page on which a person can try the model."""
