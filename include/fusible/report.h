#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "fusible/error.h"

namespace fusible {

/// One launch or one library call.
struct StepReport {
  /// What it computes, such as "product 128 x 3072 x 768".
  std::string name;
  /// Its anchor: "rnn", "gemm", "conv", "attention", "reduce", "pointwise", "copy", "gather", "control" or "other".
  std::string kind;
  /// The problem that the kernel is generated from. It holds no name and no weight's value.
  std::string signature;
  /// What the operands really run in, such as "fp16" or "tf32".
  std::string precision;
  /// The kernel family and its tactic.
  std::string kernel;
  /// The names of the model's nodes that it computes.
  std::vector<std::string> sources;
  double flops = 0;
  double bytes = 0;
  double predicted_us = 0;
  /// "compute", "memory" or "latency".
  std::string bound;
  std::vector<std::string> notes;

  /// The layers that its sources belong to, in short.
  std::string layer{};
  /// The operations that run inside it, beside its anchor.
  std::vector<std::string> fused{};
  /// The places in the plan of the steps whose results it reads.
  std::vector<int> after{};
  /// How many parts of it must run one after another: a recurrence's time steps, and otherwise 1.
  std::int64_t dependent_steps = 1;
  /// The time that its work or its traffic takes at the target's best rate, whichever is longer.
  double limit_us = 0;
  /// In a profile: from the end of the step before to the end of this one.
  std::optional<double> measured_us{};

  /// As measured, or else as predicted.
  double time_us() const { return measured_us.value_or(predicted_us); }
};

/// Nodes of the model that cost no launch.
struct Removal {
  std::string reason;
  std::vector<std::string> sources;
};

/// What runs, at one set of input shapes.
struct PlanReport {
  /// "tensorrt" for a profile of TensorRT's, whose steps have only names, kinds and times.
  std::string target;
  std::int64_t parameters = 0;
  double flops = 0;
  double predicted_us = 0;
  /// Memory for the tensors between steps.
  std::int64_t workspace_bytes = 0;
  /// Memory that the weights take on the device, in the form that the kernels read.
  std::int64_t weight_bytes = 0;
  std::vector<StepReport> steps;
  std::vector<Removal> removed;

  /// Whether the target's rates come from a data sheet, and not from measurements.
  bool is_estimate = false;
  /// The target's best rates: of products with 16-bit operands, and of its memory.
  double flops_per_us = 0, bytes_per_us = 0;
  /// In a profile: the time of a whole run, the number of runs, and the card's or processor's name.
  std::optional<double> measured_us{};
  std::int64_t runs = 0;
  std::string device_name{};

  double time_us() const { return measured_us.value_or(predicted_us); }
};

FUSIBLE_API std::string to_json(const PlanReport& plan);
/// A table in which repeated layers share a row. A profile's has the slowest first.
FUSIBLE_API std::string to_text(const PlanReport& plan);

}  // namespace fusible
