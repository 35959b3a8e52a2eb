// The families of the ops in ops/ordered.h.
#include <algorithm>
#include <cmath>

#include "kernels/common/source.h"
#include "kernels/families.h"
#include "kernels/work.h"

namespace fusible {
namespace {

constexpr int kThreads = 256;
// A round in which a block's threads read memory and then wait for each other.
constexpr double kRoundUs = 0.5;

Source begin_source(const Region& region, const Target& target, ops::Combine combine, int threads = kThreads) {
  const Dims shape = region.operands[0].view.shape();
  Source source(region, target);
  source.define("kThreads", threads);
  source.define("kCombine", static_cast<int>(combine));
  source.define_size("row_count", shape[0]);
  source.define_size("column_count", shape[1]);
  source.include("ordered/elements.cuh");
  return source;
}

// For blocks that each take this many rounds.
double time_rounds(const Problem& problem, double blocks, double rounds) {
  const double waves = std::ceil(blocks / (4.0 * problem.target.multiprocessors));
  return kMemoryLatencyUs + std::max(count_work(problem).memory_us, waves * rounds * kRoundUs);
}

class Accumulate final : public Family {
 public:
  std::string_view name() const override { return "accumulate"; }
  bool serves(const Region& region) const override { return region.as<anchor::Accumulate>() != nullptr; }
  std::vector<Tactic::Settings> candidates(const Problem& /*problem*/) const override {
    return {{{"shared", 1}}, {{"shared", 0}}};
  }

  double predict_us(const Problem& problem, const Tactic& tactic) const override {
    const double rows = problem.at(problem.region.domain[0]);
    const double columns = problem.at(problem.region.domain[1]);
    return tactic["shared"] != 0 ? time_rounds(problem, rows, 2 * std::ceil(columns / (4 * kThreads)))
                                 : time_rounds(problem, rows / kThreads, columns / 2);
  }

  Kernel build(const Region& region, const Target& target, const Tactic& tactic) const override {
    Source source = begin_source(region, target, region.as<anchor::Accumulate>()->combine);
    source.define("kShared", tactic["shared"]);
    source.include("ordered/accumulate.cuh");
    return source.finish({.threads = kThreads,
                          .blocks = ceil_div(region.domain[0], tactic["shared"] != 0 ? 1 : kThreads),
                          .shared_bytes = 8 * kThreads});
  }
};

class Sort final : public Family {
 public:
  std::string_view name() const override { return "sort"; }
  bool serves(const Region& region) const override { return region.as<anchor::Sort>() != nullptr; }
  std::vector<Tactic::Settings> candidates(const Problem& problem) const override {
    const int64_t columns = problem.count(size_of(problem.region.operands[0].view.axes[1]));
    return {{{"threads", columns <= 64 ? 32 : columns <= 2048 ? kThreads : 1024}}};
  }

  double predict_us(const Problem& problem, const Tactic& tactic) const override {
    const double columns = problem.at(size_of(problem.region.operands[0].view.axes[1]));
    const double wanted = problem.at(problem.region.domain[1]);
    const double passes = wanted < columns ? 33 + std::log2(columns) : 1;
    const double exchanges = std::pow(std::log2(wanted + 1), 2) / 2;
    return time_rounds(problem, problem.at(problem.region.domain[0]),
                       passes + exchanges + (passes * columns + exchanges * wanted) / (4.0 * tactic["threads"]));
  }

  Kernel build(const Region& region, const Target& target, const Tactic& tactic) const override {
    constexpr int kEntryBytes = 16;
    Source source = begin_source(region, target, ops::Combine::kReplace, tactic["threads"]);
    source.define("kDescending", region.as<anchor::Sort>()->descending ? 1 : 0);
    source.define_size("wanted_count", region.domain[1]);
    source.include("ordered/sort.cuh");
    return source.finish({.threads = tactic["threads"],
                          .blocks = region.domain[0],
                          .shared_bytes = 16,
                          .scratch_bytes = product(region.domain) * kEntryBytes,
                          .counted = {size_of(region.operands[0].view.axes[1])}});
  }
};

class Scatter final : public Family {
 public:
  std::string_view name() const override { return "scatter"; }
  bool serves(const Region& region) const override { return region.as<anchor::Scatter>() != nullptr; }

  double predict_us(const Problem& problem, const Tactic& /*tactic*/) const override {
    return time_rounds(problem, 1, problem.at(update_count(problem.region)) / kThreads + 2);
  }

  Kernel build(const Region& region, const Target& target, const Tactic& /*tactic*/) const override {
    // One block reports bad positions even if the result is empty.
    const Dim blocks = max(min(ceil_div(product(region.domain), 32), 4 * target.multiprocessors), 1);
    Source source = begin_source(region, target, region.as<anchor::Scatter>()->combine);
    source.define_size("update_count", update_count(region));
    source.define_size("block_share", ceil_div(product(region.domain), blocks));
    source.include("ordered/scatter.cuh");
    return source.finish({.threads = kThreads, .blocks = blocks, .shared_bytes = 9 * kThreads});
  }

 private:
  static Dim update_count(const Region& region) { return region.operands[ops::Scatter::kPositions].view.shape()[0]; }
};

}  // namespace

const Family& families::accumulate() {
  static const Accumulate family;
  return family;
}

const Family& families::sort() {
  static const Sort family;
  return family;
}

const Family& families::scatter() {
  static const Scatter family;
  return family;
}

}  // namespace fusible
