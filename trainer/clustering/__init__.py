"""Clustering of frozen features, the number of classes, and accuracy."""
