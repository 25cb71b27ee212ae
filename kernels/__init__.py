"""Exact nearest neighbours by dot product: fused in Triton on a GPU, blocked on a CPU."""

from .search import top_k

__all__ = ["top_k"]
