"""Merging of groups that have something in common."""

from collections.abc import Mapping


def merge_groups(case_groups: Mapping[str, str], case_keys: Mapping[str, str]) -> dict[str, str]:
    """Return `case_groups`, with the groups of cases that have an equal, non-empty key merged transitively.

    A merged group has the first of its parts' names in sorted order. Every other group keeps its name.
    """
    first_groups: dict[str, str] = {}
    links = [
        (first_groups.setdefault(key, case_groups[name]), case_groups[name]) for name, key in case_keys.items() if key
    ]
    if all(first_group == group for first_group, group in links):
        return dict(case_groups)

    from scipy.cluster.hierarchy import DisjointSet  # a slow import, which most data sets do not need

    disjoint_set = DisjointSet(case_groups.values())
    for first_group, group in links:
        disjoint_set.merge(first_group, group)
    merged_names: dict[str, str] = {}
    for subset in disjoint_set.subsets():
        merged_names |= dict.fromkeys(subset, min(subset))
    return {name: merged_names[group] for name, group in case_groups.items()}
