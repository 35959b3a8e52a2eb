#pragma once

#include "ir/op.h"

namespace fusible::ops {

/// Runs a program on each element of inputs that have one shape. It has a result for each output of the program.
/// Its rows, for a row program, are along the last axis.
struct Map {
  static constexpr std::string_view kName = "map";
  Program program;
  void attributes(auto&& visit) { visit("program", program); }
  std::vector<TensorType> infer(Operands& in) const;
  void evaluate(const Evaluation& e) const;
};

/// A row program whose one output is the same along the row, so that the result's last axis has the size 1.
/// Input 0 has the domain's shape. Each other input has that too, or the result's.
struct Reduce {
  static constexpr std::string_view kName = "reduce";
  Program program;
  void attributes(auto&& visit) { visit("program", program); }
  TensorType infer(Operands& in) const;
  void evaluate(const Evaluation& e) const;
};

/// Refuses a program that reads an input beyond `dtypes`, or as another type.
void check_program_inputs(const Program& program, std::span<const DType> dtypes);

/// The meaning of a program without row reductions, in double precision. Only casts round to a narrower float.
std::vector<Scalar> evaluate_program(const Program& program, std::span<const Scalar> inputs);

}  // namespace fusible::ops
