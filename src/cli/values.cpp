#include "cli/values.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/printable.h"
#include "base/scalar.h"
#include "cli/text.h"

namespace fusible::cli {

std::string describe(const NamedTensors& tensors) {
  std::vector<std::string> parts;
  for (const auto& [name, tensor] : tensors) {
    parts.push_back(fmt::format("{} {} {}", printable(name), name_of(tensor.dtype), format_shape(tensor.shape)));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::vector<double> elements_of(const Tensor& tensor) {
  std::vector<double> elements(tensor.count());
  for (std::int64_t i = 0; i < std::ssize(elements); ++i) {
    elements[i] = to_double(convert(read_element(tensor, i), tensor.dtype, DType::kF64));
  }
  return elements;
}

Distribution::Distribution(std::vector<double> samples) : sorted_(std::move(samples)) { std::ranges::sort(sorted_); }

double Distribution::sum() const { return std::reduce(sorted_.begin(), sorted_.end()); }

double Distribution::median() const {
  return std::midpoint(sorted_[(sorted_.size() - 1) / 2], sorted_[sorted_.size() / 2]);
}

double Distribution::standard_deviation() const {
  const double centre = mean();
  double squares = 0;
  for (const double sample : sorted_) squares += (sample - centre) * (sample - centre);
  return std::sqrt(squares / static_cast<double>(sorted_.size()));
}

double Distribution::percentile(double percentage) const {
  const auto above = static_cast<std::size_t>((100 - percentage) * static_cast<double>(sorted_.size()) / 100);
  return sorted_[sorted_.size() - 1 - std::min(above, sorted_.size() - 1)];
}

}  // namespace fusible::cli
