"""Assignment of cases to groups (patients or videos) and to test sets."""

from wsseg.data.groups.assignment import find_groups, find_test_sets

__all__ = ["find_groups", "find_test_sets"]
