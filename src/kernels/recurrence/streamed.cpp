#include <algorithm>
#include <cmath>

#include "kernels/families.h"
#include "kernels/product/main_loop.h"
#include "kernels/recurrence/layer.h"

namespace fusible {
namespace {

MainLoop loop_for(const Layer& layer, const Target& target, const Tactic::Settings& settings) {
  return {.uses_wgmma = !wgmma_refusal(target, layer.recurrence.operand),
          .operand = layer.recurrence.operand,
          .tile_m = settings.at("sequences"),
          .tile_n = settings.at("units") * layer.widest_gates,
          .parts = layer.widest_gates,
          .shared = static_cast<MainLoop::Shared>(settings.at("shared"))};
}

// In pairs along the axis on which two blocks share an operand.
Dim tile_count(const Layer& layer, const MainLoop& loop) {
  const int down = loop.tile_m * (loop.shared == MainLoop::Shared::kB ? 2 : 1);
  const int across = loop.tile_n / loop.parts * (loop.shared == MainLoop::Shared::kA ? 2 : 1);
  return layer.directions * loop.cluster() * ceil_div(layer.batch, down) * ceil_div(layer.hidden, across);
}

Dim streamed_scratch_bytes(const Layer& layer) {
  const int64_t kept = layer.states + (layer.products - 1) * layer.recurrence.op.product_gates[0];
  constexpr int kCounterBytes = 128;
  const Dim row_bytes = aligned_pitch(layer.hidden) * (2 * layer.operand_bytes + 4 * kept) + 4;
  return layer.directions * (layer.batch * row_bytes + (ceil_div(layer.batch, 64) + 1) * kCounterBytes);
}

class StreamedRecurrence final : public RecurrentFamily {
 public:
  std::string_view name() const override { return "rnn_streamed"; }

  std::vector<Tactic::Settings> candidates(const Problem& problem) const override {
    const Layer layer(problem.region);
    std::vector<Tactic::Settings> all;
    for (const int sequences : {64, 128}) {
      for (const int units : {8, 16, 32, 48, 64}) {
        for (const int shared : {0, 1, 2}) {
          const Tactic::Settings settings{{"sequences", sequences}, {"units", units}, {"shared", shared}};
          const MainLoop loop = loop_for(layer, problem.target, settings);
          const bool exists = loop.uses_wgmma ? loop.tile_n <= 256 && loop.b_box() % 8 == 0
                                              : shared == 0 && units % 16 == 0 && loop.tile_n <= 128;
          const bool wastes =
              problem.count(layer.batch) <= (loop.shared == MainLoop::Shared::kB ? sequences : sequences - 64);
          if (exists && (!wastes || (sequences == 64 && shared == 0)) && loop.stages(problem.target) >= 3)
            all.push_back(settings);
        }
      }
    }
    return all;
  }

  // The constants are fitted to Hopper.
  double predict_us(const Problem& problem, const Tactic& tactic) const override {
    constexpr double kL2BytesPerClock = 33;
    constexpr double kExchangeClocks = 5000;
    const Target& target = problem.target;
    const Layer layer(problem.region);
    const MainLoop loop = loop_for(layer, target, tactic.settings);
    const double tiles = problem.at(tile_count(layer, loop));
    const double tile =
        loop.predict_clocks(target, layer.hidden, std::min<double>(tiles, target.multiprocessors), kL2BytesPerClock) +
        tactic["units"] / 8.0 * (700 + loop.tile_m / 16.0 * layer.cell_clocks());
    const double weight_bytes =
        1.0 * layer.directions * layer.gates * layer.hidden * layer.hidden * layer.operand_bytes;
    const double from_dram_us = weight_bytes > target.l2_bytes / 2 ? weight_bytes / target.memory_bytes_per_us : 0;
    const double busy_us = layer.products * std::ceil(tiles / target.multiprocessors) * tile / target.clocks_per_us;
    return 4 + problem.at(layer.steps) *
                   (layer.products * kExchangeClocks / target.clocks_per_us + std::max(busy_us, from_dram_us));
  }

  Kernel build(const Region& region, const Target& target, const Tactic& tactic) const override {
    const Layer layer(region);
    const MainLoop loop = loop_for(layer, target, tactic.settings);
    const Dim pitch = aligned_pitch(layer.hidden);
    Source source(region, target, true);
    layer.define(source);
    source.define("kPitch", pitch.value());
    loop.define(source, target);
    source.include("recurrence/streamed.cuh");
    GeneratedKernel kernel{
        .threads = loop.threads(),
        .blocks = min(tile_count(layer, loop), target.multiprocessors / loop.cluster() * loop.cluster()),
        .shared_bytes = loop.shared_bytes(target),
        .cluster = loop.cluster(),
        .scratch_bytes = streamed_scratch_bytes(layer),
        .counted = {2 * layer.steps, layer.batch}};
    if (loop.uses_wgmma) {
      const DType dtype = storage_of(loop.operand);
      const Dim rows = layer.gates * layer.hidden;
      kernel.maps = {{TensorMap::kScratch,
                      dtype,
                      layer.hidden,
                      {{layer.batch, pitch, loop.a_box()}, {2 * layer.directions, pitch * layer.batch}}},
                     {ops::Recurrence::kWeights,
                      dtype,
                      layer.hidden,
                      {{rows, pitch, loop.b_box()}, {layer.directions, pitch * rows}}}};
    }
    return source.finish(std::move(kernel));
  }
};

}  // namespace

const Family& families::streamed_recurrence() {
  static const StreamedRecurrence family;
  return family;
}

}  // namespace fusible
