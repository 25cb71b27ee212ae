"""The routes under /api. Their docstrings are the text of /docs."""
