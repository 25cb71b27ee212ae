"""CiPR (Hao et al., 2024), which clusters all images again after each epoch."""
