#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "fusible/inspect.h"
#include "fusible/timing.h"

namespace fusible {

/// Sizes to try for one dimension. It may be empty.
struct Sweep {
  /// The model's name for a dynamic size, or an input and its axis, as in "input:1". Where the models call it
  /// differently, both names, as in "time,tokens".
  std::string dimension;
  /// Positive, and growing.
  std::vector<std::int64_t> sizes;
};

/// One side of a comparison.
struct Contender {
  std::string name;
  PlanReport plan;
  /// Its time at each size of the sweep.
  std::vector<double> swept_us{};
};

/// Steps of the two sides that stand for the same layers. One side may have none.
struct Difference {
  /// Those of the first side, if it has steps.
  std::string name, layer, kind;
  /// Places in each plan.
  std::array<std::vector<int>, 2> steps{};
  std::array<double, 2> time_us{};
  /// What sets them apart, such as "fp32 against fp16". Empty where nothing but the time does.
  std::string cause{};

  double added_us() const { return time_us[1] - time_us[0]; }
};

struct Comparison {
  std::array<Contender, 2> sides;
  Sweep sweep;
  /// The largest first. They add up to the whole difference.
  std::vector<Difference> differences{};
  /// The sizes, interpolated, at which the slower side becomes the faster.
  std::vector<double> crossings{};
  /// Why one is slower, in plain words.
  std::vector<std::string> sentences{};
};

/// Measures a model as `timing` says, or without that predicts its times. Its plan is at the shapes of the options, and
/// where they have none, at the sweep's last size.
FUSIBLE_API Contender make_contender(std::string name, const ModelInfo& model, const Options& options,
                                     const std::optional<TimingOptions>& timing, const Sweep& sweep = {});

FUSIBLE_API Comparison compare(Contender first, Contender second, Sweep sweep = {});

FUSIBLE_API std::string to_json(const Comparison& comparison);
FUSIBLE_API std::string to_text(const Comparison& comparison);
FUSIBLE_API std::string to_html(const Comparison& comparison);

}  // namespace fusible
