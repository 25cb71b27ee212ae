"""Packing, training and export. Importing this package does not import torch."""
