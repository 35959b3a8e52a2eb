// The fast way to call an engine: a framework's own tensors, allocator and stream, through DLPack's C exchange API.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "dlpack.h"
#include "fusible/engine.h"

namespace fusible::python {

/// Threads may share it. Call it with the GIL held.
class DirectCaller {
 public:
  explicit DirectCaller(Engine engine) : engine_(std::move(engine)) {}

  /// Starts the model on the framework's current stream, and returns a tuple of its outputs. Returns None unless the
  /// inputs are dense tensors of one framework, on the engine's device, and have the model's count and types.
  nb::object call(const nb::tuple& inputs);
  /// Waits for all calls so far, and throws if one met an index out of range.
  void synchronize();

 private:
  struct Release {
    void operator()(ManagedTensor* tensor) const;
  };
  using Output = std::unique_ptr<ManagedTensor, Release>;

  struct Arguments {
    const ExchangeApi* api = nullptr;
    std::vector<Shape> shapes;
    std::vector<const void*> addresses;
  };

  /// One stream's context. It lives as long as the engine, since a caller's CUDA graph may hold its addresses.
  struct Lane {
    Lane(const Engine& engine, Stream stream) : context(engine), stream(stream) {}
    std::mutex mutex;
    Context context;
    Stream stream;
    bool pending = false;
  };

  std::optional<Arguments> view_inputs(const nb::tuple& inputs) const;
  Output allocate(const ExchangeApi& api, DType dtype, const Shape& shape) const;
  // These take locks, so they run without the GIL.
  Lane& lane_of(Stream stream);
  std::vector<Output> enqueue(const Arguments& arguments, Stream stream);

  Engine engine_;
  std::mutex mutex_;
  std::map<Stream, Lane> lanes_;
};

}  // namespace fusible::python
