#include "kernels/common/epilogue.h"
#include "kernels/families.h"
#include "kernels/pointwise/anchors.h"
#include "kernels/work.h"

namespace fusible {
namespace {

constexpr int kThreads = 128;

class Pointwise final : public Family {
 public:
  std::string_view name() const override { return "pointwise"; }

  bool serves(const Region& region) const override {
    return has_plain_anchor(region) && !region.program.reduces_rows();
  }

  double predict_us(const Problem& problem, const Tactic& /*tactic*/) const override {
    const Work work = count_work(problem);
    return kMemoryLatencyUs + std::max(work.memory_us, work.compute_us);
  }

  Kernel build(const Region& shaped, const Target& target, const Tactic& /*tactic*/) const override {
    const Region region = with_three_axes(shaped, 0, 0);
    constexpr std::size_t kMostForLongVectors = 32;  // More would not fit the registers.
    const int64_t vector = size_of(region.stores[0].dtype) >= 4 || region.stores.size() > kMostForLongVectors ? 4 : 8;
    Source source(region, target);
    source.define("kThreads", kThreads);
    source.define("kVector", vector);
    source.define_size("element_count", region.domain[2]);
    define_plain_anchor(source, region);
    source.include("pointwise/pointwise.cuh");
    return source.finish({.threads = kThreads, .blocks = ceil_div(region.domain[2], kThreads * vector)});
  }
};

}  // namespace

const Family& families::pointwise() {
  static const Pointwise family;
  return family;
}

}  // namespace fusible
