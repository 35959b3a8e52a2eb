// Models with control flow, or with sizes that depend on data. Each straight segment is an engine of its own.
#pragma once

#include "compile/devices.h"
#include "compile/shape_ranges.h"
#include "engine/file.h"
#include "engine/tensor_pool.h"
#include "fusible/engine.h"
#include "ops/flow.h"

namespace fusible {

struct SegmentedModel {
  /// Compiles each segment, and tunes those whose sizes follow from the model's declared shapes.
  SegmentedModel(const Model& model, const Placing& placing);

  CutGraph cut;
  SizeRange range;
  std::vector<Engine> engines;
  /// Absent unless the shapes of all outputs follow from those of the inputs.
  std::optional<std::vector<Dims>> output_shapes;
};

/// Which segments a context has run, for tools that look at one at a time.
struct SegmentCall {
  Engine engine;
  /// Those of its first run, on the host.
  NamedTensors inputs;
  int64_t runs = 1;
};

/// The contexts of a model's segments. One thread and one stream may use it at a time.
class SegmentRunner final : Machine {
 public:
  explicit SegmentRunner(std::shared_ptr<const SegmentedModel> model);

  std::vector<Tensor> run(std::span<const Tensor> inputs, Stream stream, std::vector<SegmentCall>* calls = nullptr);
  void synchronize(Stream stream);

 private:
  std::vector<Tensor> run(int segment, std::span<const Tensor> inputs) override;
  Tensor to_host(const Tensor& tensor) override;
  Tensor join(std::span<const Tensor> parts, DType dtype, const Shape& shape) override;

  std::shared_ptr<const SegmentedModel> model_;
  Backend& backend_;
  TensorPool pool_;
  std::vector<Context> contexts_;
  std::set<int> unchecked_;  // Segments that may have met a bad index.
  Stream stream_ = nullptr;
  std::vector<SegmentCall>* calls_ = nullptr;
};

/// Runs the model once. For a model without control flow, the one call is of the engine itself.
std::vector<SegmentCall> trace_segments(const Engine& engine, const NamedTensors& inputs);

}  // namespace fusible
