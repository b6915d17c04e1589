"""A data set under annotation and its trainings, independent of any viewer."""

from wsseg.workspace.workspace import Workspace

__all__ = ["Workspace"]
