"""Splitting classes of nodes until the members of each one lead to the same classes.

This is Hopcroft's algorithm. It starts from the hope that all alike nodes are equal, so cycles need no care.
A node moves only into a class of at most half the size, so the depth of the calls does not matter.
"""

from collections import defaultdict

import numpy as np

from larch_relax.columns import Column, column, rows_of, running_total, take
from larch_relax.tuples import NamedTuple


class Edges(NamedTuple):
    source: Column
    label: Column
    """Nodes of one class have the same labels, and each one once."""
    target: Column


def refine(initial: Column, edges: Edges) -> Column:
    """The class of each node. Classes are numbered from 0."""
    sizes = np.bincount(initial)
    edges = take(edges, sizes[initial[edges.source]] > 1)
    edges = take(edges, np.argsort(edges.target, kind="stable"))
    bounds = running_total(np.bincount(edges.target, minlength=len(initial))).tolist()
    sources, labels, class_of = edges.source.tolist(), edges.label.tolist(), initial.tolist()
    members: dict[int, set[int]] = defaultdict(set)
    is_involved = sizes[initial] > 1
    is_involved[edges.target] = True
    for node, number in rows_of(np.arange(len(initial)), initial, where=is_involved):
        members[number].add(node)
    pending, count = list(members), len(sizes)

    while pending:
        labels_of: dict[int, list[int]] = {}
        for node in members[pending.pop()]:
            for edge in range(bounds[node], bounds[node + 1]):
                labels_of.setdefault(sources[edge], []).append(labels[edge])
        touched: dict[int, dict[frozenset[int], set[int]]] = {}
        for node, found in labels_of.items():
            touched.setdefault(class_of[node], {}).setdefault(frozenset(found), set()).add(node)
        for number, by_labels in touched.items():
            untouched, parts = members[number], list(by_labels.values())
            untouched.difference_update(*parts)
            parts += [untouched] if untouched else []
            parts.sort(key=len)
            members[number] = parts.pop()
            for part in parts:
                members[count] = part
                for node in part:
                    class_of[node] = count
                pending.append(count)
                count += 1
    return column(class_of)
