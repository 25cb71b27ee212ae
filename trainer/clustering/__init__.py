"""Clustering of features: k-means, the number and sizes of classes, and candidates."""
