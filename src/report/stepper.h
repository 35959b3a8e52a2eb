#pragma once

#include <map>

#include "compile/compiled_model.h"

namespace fusible::report {

/// Runs a model's steps one at a time, and fetches what each has stored.
class Stepper {
 public:
  /// A value of the fused graph.
  struct Result {
    Value value;
    /// On the host, as float64 in row-major order.
    Tensor elements;
    DType stored_as;
  };

  /// Takes host inputs in the model's order.
  Stepper(CompiledModel& model, std::span<const Tensor> inputs, const Sizes& sizes);

  std::span<const Step> steps() const { return loaded_.steps; }
  /// The values of which a step stores all elements.
  std::vector<Value> values_of(std::size_t step) const;
  std::size_t steps_done() const { return done_; }
  std::vector<Result> run_next();

 private:
  const std::pair<Value, View>* content_of(const Access& store) const;
  Tensor fetch(const Access& store, const View& view) const;

  Backend& backend_;
  const std::vector<Buffer>& buffers_;
  const LoadedSteps& loaded_;
  Sizes sizes_;
  Signals signals_ = backend_.make_signals();
  std::vector<void*> addresses_;
  std::vector<std::shared_ptr<void>> memory_;
  std::map<int, std::size_t> last_uses_;
  std::size_t done_ = 0;
};

}  // namespace fusible::report
