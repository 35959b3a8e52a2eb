#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "kernels/common/epilogue.h"
#include "kernels/common/source.h"
#include "kernels/families.h"
#include "kernels/work.h"
#include "passes/packed_weights.h"

namespace fusible {
namespace {

constexpr int kLongestProgramRow = 128;

// How a block shares out its work. product.cuh explains the names.
struct Layout {
  int rows, warp_tiles, team_warps, teams, split, stages;

  static Layout of(const Tactic& t) { return {t["rows"], t["tiles"], t["warps"], t["teams"], t["split"], t["stages"]}; }
  Tactic::Settings settings() const {
    return {{"rows", rows},   {"tiles", warp_tiles}, {"warps", team_warps},
            {"teams", teams}, {"split", split},      {"stages", stages}};
  }

  int tiles() const { return warp_tiles * team_warps; }
  int columns() const { return tiles() * kRecordColumns; }
  int threads() const { return 32 * team_warps * teams; }
  int weight_bytes() const { return teams * tiles() * kRecordBytes; }
  int stage_bytes() const { return weight_bytes() + teams * rows * 2 * kRecordDepth; }
  int shared_bytes() const { return std::max(stages * stage_bytes(), teams * rows * (columns() + 4) * 4); }
  Dim blocks(const Region& region) const {
    return ceil_div(region.domain[1], rows) * ceil_div(region.domain[2], columns()) * split;
  }
  int64_t steps(const Region& region) const {
    return ceil_div(size_of(region.operands[0].view.axes[2]).value(), int64_t{kRecordDepth} * teams * split);
  }
};

void define_records(Source& source, Operand operand, DType codes, const Dim& columns, const Dim& depth) {
  source.define_operand(operand);
  source.define("kIsInt4", codes == DType::kI4 ? 1 : 0);
  source.define("kColumns", columns.value());
  source.define("kDepth", depth.value());
  source.include("packed/record.cuh");
}

class PackedProduct final : public Family {
 public:
  std::string_view name() const override { return "packed_mma"; }
  bool serves(const Region& region) const override { return region.as<anchor::PackedProduct>() != nullptr; }

  std::optional<std::string> refusal(const Region& region, const Target& /*target*/) const override {
    const auto is_whole = [&](const Access& access) { return access.view.shape() == region.domain; };
    if (!std::ranges::all_of(region.loads, is_whole) || !std::ranges::all_of(region.stores, is_whole) ||
        region.program.find(Opcode::kPartner) != nullptr) {
      return "its epilogue treats all columns alike, and each by itself";
    }
    const int64_t length = region.row_length;
    if (region.program.reduces_rows() &&
        (length < 4 || length > kLongestProgramRow || std::popcount<std::uint64_t>(length) != 1))
      return "its epilogue reduces a power of two of columns, from 4 to 128";
    return std::nullopt;
  }

  std::vector<Tactic::Settings> candidates(const Problem& problem) const override {
    // Tiles of a warp, warps of a team, and teams.
    constexpr auto kShapes = std::to_array<std::array<int, 3>>(
        {{2, 8, 1}, {2, 8, 2}, {2, 4, 2}, {2, 4, 4}, {4, 4, 2}, {4, 2, 4}, {2, 2, 4}, {1, 4, 2}, {1, 2, 4}, {1, 1, 8}});
    const Region& region = problem.region;
    const int64_t rows = std::max<int64_t>(problem.count(region.domain[1]), 1);
    if (rows > kMostRowsForPacked) return {};
    std::vector<Tactic::Settings> found;
    const auto fitting = static_cast<int>(std::bit_ceil<std::uint64_t>(std::clamp<int64_t>(rows, 8, 64)));
    for (int block_rows = fitting; block_rows >= std::min(fitting, 16); block_rows /= 2) {
      for (const auto& [tiles, warps, teams] : kShapes) {
        Layout layout{block_rows, tiles, warps, teams, 1, 2};
        // The sums and the rows must fit the registers.
        if (layout.columns() < region.row_length || layout.threads() * block_rows * tiles > 256 * 128) continue;
        for (; layout.split <= std::min(problem.target.largest_cluster(), 8); layout.split *= 2) {
          if (layout.split > 1 &&
              (layout.steps(region) < 2 || problem.count(layout.blocks(region)) > 4 * problem.target.multiprocessors))
            break;
          for (const int stages : {2, 3, 4}) {
            layout.stages = stages;
            const bool is_useful =
                stages <= std::max<int64_t>(layout.steps(region) + 1, 2) &&
                (stages > 2 || layout.steps(region) <= 2 || layout.stage_bytes() * 3 > problem.target.shared_bytes);
            if (is_useful && layout.shared_bytes() <= problem.target.shared_bytes) found.push_back(layout.settings());
          }
        }
      }
    }
    for (Tactic::Settings settings : std::vector(found)) {
      settings["stagger"] = 1;
      if (settings["stages"] == 3 && settings["split"] <= 2) found.push_back(settings);
    }
    return found;
  }

  double predict_us(const Problem& problem, const Tactic& tactic) const override {
    const Layout layout = Layout::of(tactic);
    const Target& target = problem.target;
    const auto steps = static_cast<double>(layout.steps(problem.region));
    // Larger clusters leave some multiprocessors out.
    const double usable = target.multiprocessors * (layout.split > 2 ? 0.91 : 1);
    const double blocks = std::ceil(problem.at(layout.blocks(problem.region)) / usable);
    const double resident = std::clamp<double>(
        std::min(target.shared_bytes / layout.shared_bytes(), 768 / layout.threads()), 1, std::max(blocks, 1.0));
    // In clocks of a multiprocessor. A word takes 18 instructions to unpack, and each of the 4 schedulers has its own.
    const double multiplying = 1.3 * 2 * kRecordColumns * kRecordDepth * layout.rows / target.tensor_flops;
    const double unpacking = 8 * (18 + layout.rows / 4.0) / 4;
    constexpr double kBytesPerClock = 40;
    const double step_clocks = std::max(layout.teams * layout.tiles() * std::max(multiplying, unpacking),
                                        layout.stage_bytes() / kBytesPerClock);
    const double busy_us = blocks * steps * step_clocks / target.clocks_per_us;
    const double waiting_us = std::ceil(blocks / resident) * (0.5 + kMemoryLatencyUs * steps / (layout.stages - 1));
    const double memory_us = 1.1 * count_work(problem).memory_us;
    return kMemoryLatencyUs + (layout.split > 1 ? 0.7 : 0) + std::max({memory_us, busy_us, waiting_us}) +
           0.1 * busy_us + 0.02 * waiting_us + 0.3 * std::ceil(blocks / resident) + 0.02 * layout.stages;
  }

  Kernel build(const Region& region, const Target& target, const Tactic& tactic) const override {
    const Layout layout = Layout::of(tactic);
    const auto& anchor = *region.as<anchor::PackedProduct>();
    const int vector = region.domain[2].known_divisor() % 4 == 0 ? 4 : 1;
    Source source(region, target);
    define_records(source, anchor.operand, anchor.codes, region.domain[2], size_of(region.operands[0].view.axes[2]));
    source.define("kRows", layout.rows);
    source.define("kWarpTiles", layout.warp_tiles);
    source.define("kTeamWarps", layout.team_warps);
    source.define("kTeams", layout.teams);
    source.define("kSplit", layout.split);
    source.define("kStages", layout.stages);
    source.define("kStaggers", tactic.settings.contains("stagger") ? 1 : 0);
    source.define("kVector", vector);
    source.define("kRowLanes", std::max<int64_t>(region.row_length / vector, 1));
    source.define_size("row_count", region.domain[1]);
    source.add(write_epilogue(region, DType::kF32));
    source.include("packed/product.cuh");
    return source.finish({.threads = layout.threads(),
                          .blocks = layout.blocks(region),
                          .shared_bytes = layout.shared_bytes(),
                          .cluster = layout.split,
                          .counted = {region.domain[1]}});
  }
};

class PackCodes final : public Family {
 public:
  std::string_view name() const override { return "pack_codes"; }
  bool serves(const Region& region) const override { return region.as<anchor::PackCodes>() != nullptr; }

  double predict_us(const Problem& problem, const Tactic& /*tactic*/) const override {
    return kMemoryLatencyUs + count_work(problem).memory_us;
  }

  Kernel build(const Region& region, const Target& target, const Tactic& /*tactic*/) const override {
    constexpr int kThreads = 128;
    Source source(region, target);
    define_records(source, region.as<anchor::PackCodes>()->operand, region.operands[0].dtype, region.domain[0],
                   region.domain[1]);
    source.define("kThreads", kThreads);
    source.include("packed/pack_codes.cuh");
    return source.finish({.threads = kThreads, .blocks = ceil_div(count_records(region.domain), kThreads / 32)});
  }
};

}  // namespace

const Family& families::packed_product() {
  static const PackedProduct family;
  return family;
}

const Family& families::pack_codes() {
  static const PackCodes family;
  return family;
}

}  // namespace fusible
