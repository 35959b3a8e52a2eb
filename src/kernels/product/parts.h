// What a product and a chain of two have in common.
#pragma once

#include "kernels/product/main_loop.h"

namespace fusible {

constexpr int kWidestTile = 256;
/// Of one stage, in 16-bit elements.
constexpr int64_t kBlockDepth = 64;

Dim depth_of(const Region& region);
bool may_repeat_rows(const Access& operand);
/// With a `group` above 8, it shuffles the rows as tile.cuh says.
TensorMap map_operand(const Region& region, int side, int box_rows, int group = 8);
/// The group that gives a lane 16 bytes of the widest result, or the largest that the sizes allow.
int group_for(const Region& region, bool uses_wgmma);
/// Roughly, for one element.
double count_instructions(const Program& program);
/// The region's epilogue, and strip.cuh. The loop must have been defined.
void define_strip(Source& source, const Region& region, const MainLoop& loop);

}  // namespace fusible
