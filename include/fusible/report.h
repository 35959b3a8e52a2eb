#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "fusible/error.h"

namespace fusible {

/// One launch or one library call.
struct StepReport {
  std::string name;
  /// Its anchor: "rnn", "gemm", "gather", "pointwise" or "copy".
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
};

/// Nodes of the model that cost no launch.
struct Removal {
  std::string reason;
  std::vector<std::string> sources;
};

/// What runs, at one set of input shapes.
struct PlanReport {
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
};

FUSIBLE_API std::string to_json(const PlanReport& plan);
FUSIBLE_API std::string to_text(const PlanReport& plan);

}  // namespace fusible
