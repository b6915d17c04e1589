"""Segmentation metrics, their tables and previews. PyTorch is imported only when `Scorer` is accessed."""

from importlib import import_module

from wsseg.evaluation.overlap import compute_overlap_metrics
from wsseg.evaluation.polyp import compute_polyp_metrics
from wsseg.evaluation.tables import average_by_class, average_by_set, format_summary

__all__ = ["average_by_class", "average_by_set", "compute_overlap_metrics", "compute_polyp_metrics", "format_summary"]


def __getattr__(name: str) -> object:
    """Import `Scorer` lazily. Bundle configs refer to it as `wsseg.evaluation.Scorer`."""
    if name != "Scorer":
        raise AttributeError(f"module 'wsseg.evaluation' has no attribute {name!r}")
    return import_module("wsseg.evaluation.scorer").Scorer
