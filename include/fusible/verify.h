#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fusible/engine.h"

namespace fusible {

/// An output, or what a step stores, beside the reference.
struct Check {
  /// From better to worse. A step that only moves or packs values is not checked.
  enum class Finding : std::uint8_t { kNotChecked, kGood, kOff, kOverflow, kNan };

  std::string name;
  std::string layer{}, precision{};
  std::vector<std::string> sources{};
  Finding finding = Finding::kNotChecked;
  /// |result - reference| / |reference| in the L2 norm, over the elements that are finite in both. For integers,
  /// the share of elements that differ if that is less.
  double error = 0;
  /// The reference's largest finite magnitude.
  double largest = 0;
  /// For NaN or an infinity: whether exact arithmetic, rounded to the model's types, has one at any of those places.
  bool is_in_reference = false;
  /// The type that the values are stored in.
  DType dtype = DType::kF32;

  bool is_bad() const { return finding > Finding::kGood; }
};

struct Verification {
  /// What ran, such as "cpu, rounding as on h100".
  std::string device;
  double tolerance = 0;
  /// Whether all outputs are good.
  bool passed = false;
  std::vector<Check> outputs{}, steps{};
  /// Where it has not passed: the place of the step at which the trouble starts, if one shows it.
  std::optional<int> first_bad_step{};
  /// The outcome, in plain words.
  std::string verdict{};
};

/// Whether there is a GPU that runs the target's kernels. If not, the device "cpu" rounds as the target does.
FUSIBLE_API bool can_run_on_gpu(std::string_view target);

/// Runs the engine and the reference, which is slow, on these inputs. The default tolerance follows from the narrowest
/// type that the engine computes in.
FUSIBLE_API Verification verify(const Engine& engine, const NamedTensors& inputs, std::optional<double> tolerance = {});

FUSIBLE_API std::string to_json(const Verification& verification);
FUSIBLE_API std::string to_text(const Verification& verification);
FUSIBLE_API std::string to_html(const Verification& verification);

}  // namespace fusible
