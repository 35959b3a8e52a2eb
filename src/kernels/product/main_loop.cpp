#include "kernels/product/main_loop.h"

#include <algorithm>
#include <cmath>

#include "kernels/work.h"

namespace fusible {
namespace {

constexpr int kStageRowBytes = 128;
constexpr int kBarrierBytes = 256;

}  // namespace

int MainLoop::stages(const Target& target) const {
  const int free_bytes =
      target.shared_bytes - (uses_wgmma ? kBarrierBytes + spare_bytes() : 0) - held_rows() * kStageRowBytes;
  return std::min(free_bytes / (streamed_rows() * kStageRowBytes), uses_wgmma ? 8 : 4);
}

int MainLoop::shared_bytes(const Target& target) const {
  const int pipeline = (stages(target) * streamed_rows() + held_rows()) * kStageRowBytes;
  return uses_wgmma ? pipeline + kBarrierBytes + spare_bytes() : pipeline;
}

double MainLoop::predict_clocks(const Target& target, double depth, double blocks) const {
  const double row_bytes =
      std::ceil(depth * static_cast<double>(size_of(storage_of(operand))) / kStageRowBytes) * kStageRowBytes;
  const double flops = 2.0 * tile_m * tile_n * row_bytes / static_cast<double>(size_of(storage_of(operand)));
  // Shuffles hold float32 to a sixth of its rate, and `mma.sync` reaches about 60% of `wgmma`'s.
  const double efficiency = operand == Operand::kFp32 ? 0.16 : target.has_wgmma() && !uses_wgmma ? 0.6 : 1;
  const double l2_bytes_per_clock = std::min(60.0, 33.0 * target.multiprocessors / blocks);
  return std::max(flops / (efficiency * flops_per_clock(target, operand)),
                  (a_box() + (held_blocks > 0 ? 0 : parts * b_box())) * row_bytes / l2_bytes_per_clock);
}

void MainLoop::define(Source& source, const Target& target) const {
  source.define("kTileM", tile_m);
  source.define("kTileN", tile_n);
  source.define("kParts", parts);
  source.define("kStages", stages(target));
  source.define("kTakesTurns", takes_turns ? 1 : 0);
  source.define("kGroup", group);
  source.define("kSplits", splits);
  source.define("kChains", chains ? 1 : 0);
  source.define("kHeldBlocks", held_blocks);
  source.define("kShared", static_cast<int>(shared));
  source.include("product/tile.cuh");
  if (uses_wgmma) {
    source.include("common/wgmma.cuh");
    source.add(write_wgmma(tile_n, operand, FirstOperand::kShared));
  }
  source.include(uses_wgmma ? "product/wgmma_loop.cuh" : "product/mma_loop.cuh");
}

}  // namespace fusible
