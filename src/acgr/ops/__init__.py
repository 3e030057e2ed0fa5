"""The spline convolution in its three forms: on explicit edges, dense and masked, and sparse."""

from acgr.ops.dense import dense_conv, plane_conv
from acgr.ops.sparse import sparse_conv
from acgr.ops.spline import SplineConv

__all__ = ["SplineConv", "dense_conv", "plane_conv", "sparse_conv"]
