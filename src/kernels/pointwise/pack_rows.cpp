#include <algorithm>
#include <bit>

#include "kernels/common/source.h"
#include "kernels/families.h"
#include "kernels/work.h"

namespace fusible {
namespace {

constexpr int kThreads = 128;

// A lane takes four elements at a time.
int lanes_for(const Dim& row_size) {
  if (!row_size.is_constant()) return 32;
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::clamp<int64_t>(ceil_div(row_size.value(), 8), 2, 32)));
}

class PackRows final : public Family {
 public:
  std::string_view name() const override { return "pack_rows"; }
  bool serves(const Region& region) const override { return region.as<anchor::PackRows>() != nullptr; }

  double predict_us(const Problem& problem, const Tactic& /*tactic*/) const override {
    return kMemoryLatencyUs + count_work(problem).memory_us;
  }

  Kernel build(const Region& region, const Target& target, const Tactic& /*tactic*/) const override {
    const int lanes = lanes_for(region.domain[1]);
    Source source(region, target);
    source.define_operand(region.as<anchor::PackRows>()->operand);
    source.define("kThreads", kThreads);
    source.define("kLanes", lanes);
    source.define("kScaled", std::ssize(region.stores) - 1);
    source.define_size("row_count", region.domain[0]);
    source.define_size("row_size", region.domain[1]);
    source.define_size("padded_size", aligned_pitch(region.domain[1]));
    source.include("pointwise/pack_rows.cuh");
    return source.finish({.threads = kThreads, .blocks = ceil_div(region.domain[0], kThreads / lanes)});
  }
};

}  // namespace

const Family& families::pack_rows() {
  static const PackRows family;
  return family;
}

}  // namespace fusible
