#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/families.h"
#include "kernels/recurrence/layer.h"

namespace fusible {
namespace {

constexpr int kWarps = 8, kThreads = 32 * kWarps, kAhead = 2, kSlots = 16;
constexpr std::array kBlockUnits{8, 16, 24, 32, 48, 64};

// What grid.cuh makes of a tactic.
struct Shaping {
  Shaping(const Layer& layer, const Tactic::Settings& settings)
      : units(settings.at("units")),
        tiles(settings.at("tiles")),
        rounds(settings.at("rounds")),
        round_cells(static_cast<int>(ceil_div(int64_t{8} * tiles, kThreads / units))),
        group_blocks(static_cast<int>(ceil_div(int64_t{layer.chunks()} * layer.chunk_elements(), units))) {
    const int warp_chunks = static_cast<int>(ceil_div(layer.chunks(), kWarps));
    const int gate_tiles = static_cast<int>(ceil_div(layer.widest_gates, 2));
    fragments = warp_chunks * units / 8 * layer.gate_tiles();
    const int others = 44 + 4 * tiles * (warp_chunks + units / 8 * gate_tiles) + layer.shared_registers() +
                       rounds * round_cells * layer.cell_registers();
    in_registers = std::min(fragments, (255 - others) / Layer::kFragmentRegisters);
    share_bytes = kWarps * 8 * tiles * (units + 1) * gate_tiles * 8;
    shared_bytes = share_bytes + 4 * sequences() +
                   int64_t{kThreads} * ((fragments - in_registers) * Layer::kFragmentBytes +
                                        kAhead * rounds * round_cells * layer.inputs * 4);
  }

  int sequences() const { return 8 * tiles * rounds; }
  bool fits(const Target& target) const {
    return in_registers > 0 && shared_bytes <= target.shared_bytes && group_blocks <= target.multiprocessors;
  }
  Dim jobs(const Layer& layer) const { return layer.directions * ceil_div(layer.batch, sequences()); }
  Dim groups(const Layer& layer, const Target& target) const {
    return min(jobs(layer), target.multiprocessors / group_blocks);
  }

  int units, tiles, rounds, round_cells, group_blocks;
  int fragments = 0, in_registers = 0, share_bytes = 0;
  int64_t shared_bytes = 0;
};

Tactic::Settings settings_of(int units, int tiles, int rounds) {
  return {{"units", units}, {"tiles", tiles}, {"rounds", rounds}};
}

class GridRecurrence final : public RecurrentFamily {
 public:
  std::string_view name() const override { return "rnn_grid"; }

  std::optional<std::string> refusal(const Region& region, const Target& target) const override {
    const Layer layer(region);
    if (layer.widest_gates > 4) return "it takes at most 4 gates in a product";
    for (const int units : kBlockUnits) {
      if (Shaping(layer, settings_of(units, 1, 1)).fits(target)) return std::nullopt;
    }
    return fmt::format("the weights of {} units do not fit the chip's registers and shared memory", layer.hidden);
  }

  std::vector<Tactic::Settings> candidates(const Problem& problem) const override {
    const Layer layer(problem.region);
    std::vector<Tactic::Settings> all;
    for (const int units : kBlockUnits) {
      for (const int tiles : {1, 2, 3, 4}) {
        for (const int rounds : {1, 2, 4}) {
          const Shaping shaping(layer, settings_of(units, tiles, rounds));
          const bool wastes = shaping.sequences() > 8 && problem.count(layer.batch) <= shaping.sequences() / 2;
          if (shaping.fits(problem.target) && !wastes) all.push_back(settings_of(units, tiles, rounds));
        }
      }
    }
    return all;
  }

  // The constants are fitted to Hopper.
  double predict_us(const Problem& problem, const Tactic& tactic) const override {
    constexpr double kTripClocks = 900;  // From a store to a load that sees it.
    const Target& target = problem.target;
    const Layer layer(problem.region);
    const Shaping s(layer, tactic.settings);
    const double fetch = layer.products * layer.chunks() * s.tiles * 8.0 * Layer::kChunkBytes / 36;
    const double multiply = std::max(kWarps / 4.0 * s.fragments * s.tiles * layer.fragment_clocks(target),
                                     8.0 * kWarps * (s.fragments - s.in_registers));
    const double finish = layer.products * (s.share_bytes / 64.0 + 350) + 2 * s.round_cells * layer.cell_clocks();
    const double step = std::max(layer.products * kTripClocks + fetch + multiply + finish,
                                 s.rounds * (0.5 * fetch + finish + multiply + (s.rounds > 1 ? 200 : 0)));
    const double load = 2000 + 1.0 * s.fragments * kThreads * Layer::kFragmentBytes / 20;
    const int64_t groups = target.multiprocessors / s.group_blocks;
    const double passes = std::ceil(problem.at(s.jobs(layer)) / groups);
    return 3.5 + passes * (load + problem.at(layer.steps) * step) / target.clocks_per_us;
  }

  Kernel build(const Region& region, const Target& target, const Tactic& tactic) const override {
    const Layer layer(region);
    const Shaping shaping(layer, tactic.settings);
    Source source(region, target, true);
    layer.define(source);
    source.define("kThreads", kThreads);
    source.define("kBlockUnits", shaping.units);
    source.define("kTiles", shaping.tiles);
    source.define("kRounds", shaping.rounds);
    source.define("kInRegisters", shaping.in_registers);
    source.define("kAhead", kAhead);
    source.define("kSharedBytes", shaping.shared_bytes);
    source.include("recurrence/resident.cuh");
    source.include("recurrence/grid.cuh");
    const Dim groups = shaping.groups(layer, target);
    return source.finish({.threads = kThreads,
                          .blocks = groups * shaping.group_blocks,
                          .shared_bytes = static_cast<int>(shaping.shared_bytes),
                          .scratch_bytes = groups * kSlots * shaping.sequences() * layer.chunks() * Layer::kChunkBytes,
                          .counted = {layer.steps, layer.batch}});
  }
};

}  // namespace

const Family& families::grid_recurrence() {
  static const GridRecurrence family;
  return family;
}

}  // namespace fusible
