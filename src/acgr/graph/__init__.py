"""The graph at an instant: which input it holds, and its nodes on the lattice."""

from acgr.graph.explicit import EdgeType, ExplicitGraph, explicit_graph
from acgr.graph.keys import PATCH
from acgr.graph.lattice import Graph, build_graph
from acgr.graph.timing import Timing
from acgr.graph.window import Crop, Window, read_window

__all__ = [
    "PATCH",
    "Crop",
    "EdgeType",
    "ExplicitGraph",
    "Graph",
    "Timing",
    "Window",
    "build_graph",
    "explicit_graph",
    "read_window",
]
