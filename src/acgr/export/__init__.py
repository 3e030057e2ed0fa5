"""Writing what a model finds, and the model itself as ONNX."""

from acgr.export.dense_model import dense_inputs
from acgr.export.onnx_file import export_onnx

__all__ = ["dense_inputs", "export_onnx"]
