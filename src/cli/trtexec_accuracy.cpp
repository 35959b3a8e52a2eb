// The losses of --accuracyAlgorithm.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/printable.h"
#include "cli/trtexec.h"
#include "cli/values.h"

namespace fusible::cli {
namespace {

struct Loss {
  std::string_view name;
  double value = 0;
};

// Equal values differ by 0 even if they are infinite, or both NaN. Any other NaN is infinitely far off.
Loss loss_of(std::span<const double> output, std::span<const double> reference, const AccuracyCheck& check) {
  double off = 0;
  double sum = 0;
  double squares = 0;
  double largest = 0;
  double dot = 0;
  double output_squares = 0;
  double reference_squares = 0;
  for (std::size_t i = 0; i < output.size(); ++i) {
    const double got = output[i];
    const double wanted = reference[i];
    if (!std::isfinite(got) && (got == wanted || (std::isnan(got) && std::isnan(wanted)))) continue;
    const double error = std::isnan(got - wanted) ? HUGE_VAL : std::abs(got - wanted);
    if (std::isinf(error) || error > check.absolute_tolerance + check.relative_tolerance * std::abs(wanted)) ++off;
    sum += error;
    squares += error * error;
    largest = std::max(largest, error);
    dot += got * wanted;
    output_squares += got * got;
    reference_squares += wanted * wanted;
  }
  const auto count = static_cast<double>(std::max<std::size_t>(output.size(), 1));
  if (check.algorithm == "l0") return {"L0", off / count};
  if (check.algorithm == "l1") return {"L1", sum / count};
  if (check.algorithm == "l2") return {"L2", squares / count};
  if (check.algorithm == "lInf") return {"LInf", largest};
  const double lengths = std::sqrt(output_squares) * std::sqrt(reference_squares);
  return {"Cosine", largest == 0 ? 0 : std::isnormal(lengths) ? std::max(1 - dot / lengths, 0.0) : 1};
}

}  // namespace

bool check_accuracy(const std::string& name, const Tensor& output, const Tensor& reference,
                    const AccuracyCheck& check) {
  const Loss loss = loss_of(elements_of(output), elements_of(reference), check);
  const bool passes = loss.value < check.threshold;
  log_information(fmt::format("Accuracy loss for tensor {} ({}): {:.6f}{}", printable(name), loss.name, loss.value,
                              passes ? "" : fmt::format(" [FAIL: >= threshold {:g}]", check.threshold)));
  return passes;
}

}  // namespace fusible::cli
