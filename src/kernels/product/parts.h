// What a product and a chain of two have in common.
#pragma once

#include "kernels/product/strips.h"

namespace fusible {

constexpr int kWidestTile = 256;

/// With the zeros that fill up the taps of windows.
Dim depth_of(const Region& region);
/// With a `group` above 8, it shuffles the rows as tile.cuh says.
TensorMap map_operand(const Region& region, int side, int box_rows, int group = 8);

}  // namespace fusible
