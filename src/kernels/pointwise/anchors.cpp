#include "kernels/pointwise/anchors.h"

#include <fmt/format.h>

#include <numeric>

#include "kernels/common/epilogue.h"

namespace fusible {
namespace {

void define_integers(Source& source, const Dims& values) {
  std::string value = values.empty() ? "first + i" : "0";
  for (std::size_t i = 0; i < values.size(); ++i) {
    value = fmt::format("first + i == {} ? {} : {}", i, source.print(values[i]), value);
  }
  source.add(fmt::format(R"(template <int Count>
__forceinline__ void read_anchor(const Arguments& a, Index, Index first, AnchorValue (&values)[Count]) {{
  for (int i = 0; i < Count; ++i) values[i] = {};
}})",
                         value));
}

void define_pad(Source& source, const anchor::Pad& pad) {
  std::string inside = "true";
  int64_t together = 8;
  for (const auto& [inner, extent, before, size] : pad.axes) {
    inside += fmt::format(" && Bits64(modulo(over(i, {}), {}) - {}) < Bits64({})", source.print(inner),
                          source.print(extent), source.print(before), source.print(size));
    for (const Dim& edge : {before, size, extent}) together = std::gcd(together, (inner * edge).known_divisor());
  }
  source.add(fmt::format("__forceinline__ bool is_inside(const Arguments& a, Index i) {{ return {}; }}", inside));
  source.define("kTogether", together);
  source.include("pointwise/pad.cuh");
}

}  // namespace

bool has_plain_anchor(const Region& region) {
  return region.as<anchor::None>() != nullptr || region.as<anchor::Integers>() != nullptr ||
         region.as<anchor::Gather>() != nullptr || region.as<anchor::Pad>() != nullptr;
}

void define_plain_anchor(Source& source, const Region& region) {
  const auto* gather = region.as<anchor::Gather>();
  source.add(write_epilogue(region, region.operands.empty() ? DType::kI64 : region.operands[0].dtype));
  if (const auto* pad = region.as<anchor::Pad>()) return define_pad(source, *pad);
  if (gather == nullptr) {
    // A program without an anchor ignores the integers.
    const auto* integers = region.as<anchor::Integers>();
    define_integers(source, integers != nullptr ? integers->values : Dims{});
    return;
  }
  source.define_size("gathered_size", gather->size);
  source.define_size("gathered_stride", gather->stride);
  source.define("kStrideDivisor", std::gcd<int64_t>(8, gather->stride.known_divisor()));
  source.include("pointwise/gather.cuh");
}

}  // namespace fusible
