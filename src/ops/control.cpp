#include "ops/control.h"

#include <algorithm>

namespace fusible::ops {
namespace {

void check_regions(const Operands& in, std::size_t count, std::span<const TensorType> results) {
  require(in.regions.size() == count, "needs {} regions, got {}", count, in.regions.size());
  for (const std::vector<TensorType>& given : in.regions) {
    require(std::ranges::equal(given, results, {}, &TensorType::dtype, &TensorType::dtype),
            "a subgraph's outputs differ from the node's in number or in element type");
  }
}

}  // namespace

std::vector<TensorType> Measure::infer(Operands& in) const {
  in.require_count(1);
  require(!is_float(in[0].dtype) && product(in[0].shape) == std::ssize(positive), "cannot measure {}",
          in[0].to_string());
  const auto is_symbol = [](const Dim& dim) { return dim.as_symbol().has_value(); };
  require(std::ranges::all_of(positive, is_symbol) && std::ranges::all_of(negative, is_symbol) &&
              (negative.empty() || negative.size() == positive.size()),
          "needs one or two symbols for each element");
  return {};
}

std::vector<TensorType> Branch::infer(Operands& in) const {
  check_regions(in, 2, results);
  return results;
}

std::vector<TensorType> Loop::infer(Operands& in) const {
  check_regions(in, 1, results);
  require((has_condition ? 1 : 0) <= carried && carried <= std::min<int64_t>(in.count(), std::ssize(results)),
          "cannot carry {} values", carried);
  require(std::all_of(results.begin() + carried, results.end(), [](const TensorType& type) { return type.rank() > 0; }),
          "a scalar has no axis to join pieces along");
  return results;
}

Dims defined_by(const Op& op) {
  if (const auto* branch = op.as<Branch>()) return branch->defines;
  if (const auto* loop = op.as<Loop>()) return loop->defines;
  const auto* measure = op.as<Measure>();
  Dims symbols = measure != nullptr ? measure->positive : Dims{};
  if (measure != nullptr) symbols.insert(symbols.end(), measure->negative.begin(), measure->negative.end());
  return symbols;
}

}  // namespace fusible::ops
