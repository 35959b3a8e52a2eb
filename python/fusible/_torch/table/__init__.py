"""The table from ATen's ops to those of a definition. PyTorch decomposes the others into these."""

from fusible._torch.table import (  # noqa: F401  Each enters its ops.
    complex_numbers,
    creation,
    elementwise,
    indexing,
    layers,
    layout,
    recurrent,
    reduction,
    resampling,
)
from fusible._torch.table.registry import LOWERINGS

__all__ = ["LOWERINGS"]
