#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "fusible/report.h"
#include "fusible/tensor.h"

namespace fusible {

enum class Precision : std::uint8_t {
  /// The model's own types. Operands of float32 products may be rounded to 11 significant bits.
  kAuto,
  /// float32 stays float32 throughout, with exact functions.
  kStrict,
  /// As kAuto, with bfloat16 in place of TF32.
  kFast,
  /// As kFast, and large products are quantized to FP8. It loses accuracy.
  kFp8,
};

/// Reads "auto", "strict", "fast" or "fp8".
FUSIBLE_API Precision parse_precision(std::string_view name);
FUSIBLE_API std::string_view name_of(Precision precision);

/// What to prepare and tune for. No call within the range compiles anything; calls outside it still run.
struct ShapeRange {
  Shape least, usual, most;
};

struct Options {
  /// "auto", "cpu", "cuda" or "cuda:N".
  std::string device = "auto";
  /// Whose kernels to plan, such as "h100" or "rtx4090". Empty means the device's own.
  std::string target{};
  /// Unset means kAuto for an ONNX file, and what it was built with for an engine file.
  std::optional<Precision> precision{};
  /// By input name. Empty for an engine file means those that it was built with.
  std::map<std::string, ShapeRange> shapes{};
  /// Receives lines of progress.
  std::function<void(std::string_view)> progress{};
  /// Receives lines that a user should see even when progress is not shown.
  std::function<void(std::string_view)> warn{};
};

/// An input or output of a model.
struct TensorInfo {
  std::string name;
  DType dtype = DType::kF32;
  /// -1 for a dynamic size.
  Shape shape;
  /// The shape with the model's names for dynamic sizes, such as "[batch, time, 293]".
  std::string shape_text;
};

using NamedShapes = std::map<std::string, Shape>;

/// A cudaStream_t. Null is the default stream; the CPU ignores it.
using Stream = void*;

class Context;
struct Probe;

/// A compiled model. It is a cheap handle, and threads may share it.
class FUSIBLE_API Engine {
 public:
  struct State;
  explicit Engine(std::shared_ptr<State> state) : state_(std::move(state)) {}

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  Device device() const;
  /// The card's or processor's name.
  std::string device_name() const;

  /// False for a model whose outputs have shapes that depend on data. Only `run` can run it.
  bool knows_output_shapes() const;

  /// A shape for each input, in order: the given one, else the usual one. Other dynamic sizes are 1.
  std::vector<Shape> complete_shapes(const NamedShapes& given = {}) const;
  /// What this engine really runs at `complete_shapes(shapes)`.
  PlanReport plan(const NamedShapes& shapes = {}) const;
  /// Replaces `path` whole or not at all.
  void save(const std::filesystem::path& path) const;

  Context context() const;
  enum class Results : bool { kOnHost, kOnDevice };
  /// Takes tensors on the host or the engine's device, and waits for the results.
  NamedTensors run(const NamedTensors& inputs, Results results = Results::kOnHost) const;

  /// Uninitialised memory on the engine's device.
  Tensor allocate(DType dtype, Shape shape) const;
  /// Copies within or between the host and the engine's device, in the order of `stream`.
  void copy(const Tensor& from, const Tensor& to, Stream stream = nullptr) const;

  /// For fusible's own tools.
  State& state() const { return *state_; }

 private:
  std::shared_ptr<State> state_;
};

/// The working memory of one stream of calls. One thread and one stream may use it at a time.
class FUSIBLE_API Context {
 public:
  /// A probe is for fusible's own tools.
  explicit Context(const Engine& engine, std::shared_ptr<const Probe> probe = {});
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  /// Checks the shapes of the inputs, in the model's order, and returns those of the outputs until the next call.
  const std::vector<Shape>& prepare(std::span<const Shape> input_shapes);
  /// Starts the model at the prepared shapes, and on a GPU does not wait for it. A CUDA graph may capture it.
  /// The buffers are dense tensors on the engine's device, in the model's order. An input that shares memory with an
  /// output, as a state that is updated in place, is copied first. Outputs must not overlap each other.
  void enqueue(std::span<const void* const> inputs, std::span<void* const> outputs, Stream stream = nullptr);
  /// Both in one, for tensors on the host or the device, and for outputs of any shapes. Those are on the device, and
  /// only this stream may use them. In a model with control flow, all three wait wherever the host must decide.
  std::vector<Tensor> run(std::span<const Tensor> inputs, Stream stream = nullptr);
  /// Waits for the stream, and throws if a call since the last one met an index or a length out of range.
  void synchronize(Stream stream = nullptr);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Compiles an ONNX file, or loads an engine file.
FUSIBLE_API Engine compile(const std::filesystem::path& model, const Options& options = {});
/// Loads an engine file, and refuses any other.
FUSIBLE_API Engine load(const std::filesystem::path& engine, const Options& options = {});
/// The plan of an ONNX or engine file at its usual shapes. With a target, it needs no GPU.
FUSIBLE_API PlanReport explain(const std::filesystem::path& model, const Options& options = {});
/// Evaluates a model op by op in double precision. It is slow, and shares no code with the back ends.
FUSIBLE_API NamedTensors evaluate_reference(const std::filesystem::path& model, const NamedTensors& inputs);

/// Puts `inputs` in the model's order. Converts among floats, and among integers, unless a value does not fit.
FUSIBLE_API std::vector<Tensor> order_inputs(std::span<const TensorInfo> expected, const NamedTensors& inputs);

/// The ONNX ops that can be read, by family.
FUSIBLE_API std::map<std::string, std::vector<std::string>> supported_onnx_ops();

FUSIBLE_API std::string_view version();

}  // namespace fusible
