"""Sort unlabelled images into known and newly discovered classes."""
