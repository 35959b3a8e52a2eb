"""The table from ATen's ops to those of a definition. PyTorch decomposes the others into these."""

from fusible._torch.table import creation, elementwise, indexing, layers, layout, recurrent, reduction
from fusible._torch.table.registry import LOWERINGS

__all__ = ["LOWERINGS", "creation", "elementwise", "indexing", "layers", "layout", "recurrent", "reduction"]
