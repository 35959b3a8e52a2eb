// Ops at which the host decides what runs next, or learns a size. No pass and no kernel sees them: ops/flow.h cuts a
// graph there. The symbols that an op `defines` are sizes of its results, and take their values from those.
#pragma once

#include "ir/op.h"

namespace fusible::ops {

/// Gives symbols the values of an integer or bool tensor's elements. It has no result.
struct Measure {
  static constexpr std::string_view kName = "measure";
  /// No size comes near this, and formulas of larger values could overflow.
  static constexpr int64_t kLargest = int64_t{1} << 40;
  /// An element is `positive - negative`. Without symbols in `negative`, a negative element is an error.
  Dims positive, negative;
  void attributes(auto&& visit) {
    visit("positive", positive);
    visit("negative", negative);
  }
  std::vector<TensorType> infer(Operands& in) const;
  static void evaluate(const Evaluation& /*unused*/) { bug("only a flow can measure"); }
};

/// Runs region 0 where the condition is not 0, and else region 1. The first inputs are those of region 0, and the rest
/// those of region 1. A result that only the model's caller reads may have another rank than its type.
struct Branch {
  static constexpr std::string_view kName = "branch";
  Dim condition;
  std::vector<TensorType> results{};
  Dims defines{};
  void attributes(auto&& visit) {
    visit("condition", condition);
    visit("results", results);
    visit("defines", defines);
  }
  std::vector<TensorType> infer(Operands& in) const;
  static void evaluate(const Evaluation& /*unused*/) { bug("only a flow can branch"); }
};

/// Runs its region up to `count` times.
///
/// Inputs: the first `carried` values, and then any that stay the same.
/// The region takes the int64 number of the step and the inputs. It gives the next carried values, and then pieces.
/// Results: the last carried values, and each step's pieces, joined along their first axes.
struct Loop {
  static constexpr std::string_view kName = "loop";
  Dim count;
  int64_t carried = 0;
  /// Whether carried value 0 is a bool that ends the loop when it is false.
  bool has_condition = false;
  std::vector<TensorType> results{};
  Dims defines{};
  void attributes(auto&& visit) {
    visit("count", count);
    visit("carried", carried);
    visit("has_condition", has_condition);
    visit("results", results);
    visit("defines", defines);
  }
  std::vector<TensorType> infer(Operands& in) const;
  static void evaluate(const Evaluation& /*unused*/) { bug("only a flow can loop"); }
};

/// The symbols that get their values when the op has run.
Dims defined_by(const Op& op);

inline bool is_control(const Op& op) {
  return op.as<Measure>() != nullptr || op.as<Branch>() != nullptr || op.as<Loop>() != nullptr;
}

}  // namespace fusible::ops
