#include <fmt/format.h>

#include <numeric>

#include "kernels/common/source.h"
#include "kernels/families.h"
#include "kernels/work.h"

namespace fusible {
namespace {

constexpr int kThreads = 128;

Region flatten(Region region) {
  for (auto* accesses : {&region.operands, &region.loads, &region.stores}) {
    for (Access& access : *accesses) access.view.axes = {merge_axes(access.view.axes)};
  }
  region.domain = {product(region.domain)};
  return region;
}

void define_integers(Source& source, const Dims& values) {
  std::string value = values.empty() ? "first + i" : "0";
  for (std::size_t i = 0; i < values.size(); ++i) {
    value = fmt::format("first + i == {} ? {} : {}", i, source.print(values[i]), value);
  }
  source.add(fmt::format(R"(template <int Count>
__forceinline__ void read_anchor(const Arguments& a, Index first, AnchorValue (&values)[Count]) {{
  for (int i = 0; i < Count; ++i) values[i] = {};
}})",
                         value));
}

class Pointwise final : public Family {
 public:
  std::string_view name() const override { return "pointwise"; }

  bool serves(const Anchor& anchor) const override {
    return std::holds_alternative<anchor::None>(anchor) || std::holds_alternative<anchor::Integers>(anchor) ||
           std::holds_alternative<anchor::Gather>(anchor);
  }

  double predict_us(const Problem& problem, const Tactic& /*tactic*/) const override {
    const Work work = count_work(problem);
    return kMemoryLatencyUs + std::max(work.memory_us, work.compute_us);
  }

  Kernel build(const Region& shaped, const Target& target, const Tactic& /*tactic*/) const override {
    const Region region = flatten(shaped);
    const int64_t vector = size_of(region.stores[0].dtype) >= 4 ? 4 : 8;
    Source source(region, target);
    source.define("kThreads", kThreads);
    source.define("kVector", vector);
    source.define_size("element_count", region.domain[0]);
    if (const auto* gather = region.as<anchor::Gather>()) {
      source.define_epilogue(region.operands[0].dtype);
      source.define_size("gathered_size", gather->size);
      source.define_size("gathered_stride", gather->stride);
      source.define("kStrideDivisor", std::gcd(vector, gather->stride.known_divisor()));
      source.include("pointwise/gather.cuh");
    } else {
      // A program without an anchor ignores the integers.
      const auto* integers = region.as<anchor::Integers>();
      source.define_epilogue(DType::kI64);
      define_integers(source, integers != nullptr ? integers->values : Dims{});
    }
    source.include("pointwise/pointwise.cuh");
    return source.finish({.threads = kThreads, .blocks = ceil_div(region.domain[0], kThreads * vector)});
  }
};

}  // namespace

const Family& families::pointwise() {
  static const Pointwise family;
  return family;
}

}  // namespace fusible
