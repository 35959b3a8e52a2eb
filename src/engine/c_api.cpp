#include "fusible/c_api.h"

#include <algorithm>
#include <new>

#include "base/tensor.h"
#include "fusible/engine.h"
#include "onnx/model.h"

using fusible::require;

static_assert(FUSIBLE_MAX_RANK == fusible::kMaxRank);

struct fusible_engine {
  fusible::Engine engine;
  std::string device;
  std::vector<fusible_tensor> inputs, outputs;
};

struct fusible_results {
  fusible::NamedTensors owned;
  std::vector<fusible_tensor> tensors{};
};

struct fusible_context {
  fusible::Engine engine;
  fusible::Context context{engine};
  std::vector<fusible::Shape> shapes{engine.inputs().size()};
};

namespace {

thread_local std::string last_error;

template <class Body>
fusible_status status_of(const Body& body) noexcept {
  try {
    body();
    return FUSIBLE_OK;
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
  } catch (const std::exception& error) {
    last_error = error.what();
  }
  return FUSIBLE_FAILED;
}

template <class T>
T* given(T* pointer, std::string_view what) {
  require(pointer != nullptr, "{} is null", what);
  return pointer;
}

template <class T>
std::span<T> given(T* first, std::size_t count, std::string_view what) {
  return {count > 0 ? given(first, what) : first, count};
}

/// The place of a new handle, which is null after a failure.
template <class T>
T*& cleared(T** place) {
  return *given(place, "the place for the new handle") = nullptr;
}

fusible::Shape from_c(const fusible_shape& shape) {
  require(shape.rank <= FUSIBLE_MAX_RANK, "rank {} is above the limit of {}", shape.rank, fusible::kMaxRank);
  return {shape.sizes, shape.sizes + shape.rank};
}

fusible_dtype to_c(fusible::DType dtype) { return static_cast<fusible_dtype>(fusible::onnx::to_element_type(dtype)); }

fusible_shape to_c(const fusible::Shape& shape) {
  fusible_shape result{shape.size()};
  std::ranges::copy(shape, result.sizes);
  return result;
}

fusible::Tensor from_c(const fusible_tensor& tensor) {
  fusible::Tensor result{fusible::onnx::to_dtype(tensor.dtype), from_c(tensor.shape), tensor.data};
  require(result.count() == 0 || result.data != nullptr, "the data of input '{}' is null", tensor.name);
  return result;
}

std::vector<fusible_tensor> to_c(const std::vector<fusible::TensorInfo>& infos) {
  std::vector<fusible_tensor> tensors;
  for (const fusible::TensorInfo& info : infos) {
    tensors.push_back({info.name.c_str(), to_c(info.dtype), to_c(info.shape)});
  }
  return tensors;
}

fusible::Options from_c(const fusible_options& options) {
  fusible::Options result;
  if (options.device != nullptr) result.device = options.device;
  if (options.target != nullptr) result.target = options.target;
  if (options.precision != nullptr) result.precision = fusible::parse_precision(options.precision);
  for (const auto& [input, least, usual, most] : given(options.shapes, options.shape_count, "the list of shapes")) {
    result.shapes[given(input, "the input of a shape range")] = {from_c(least), from_c(usual), from_c(most)};
  }
  if (options.warn != nullptr) {
    result.warn = [options](std::string_view line) { options.warn(options.listener, std::string(line).c_str()); };
  }
  return result;
}

const fusible_tensor* list(const std::vector<fusible_tensor>& tensors, std::size_t* count) {
  if (count != nullptr) *count = tensors.size();
  return tensors.data();
}

}  // namespace

const char* fusible_last_error() { return last_error.c_str(); }
const char* fusible_version() { return FUSIBLE_VERSION; }

fusible_status fusible_compile(const char* path, const fusible_options* options, fusible_engine** engine) {
  return status_of([&] {
    fusible_engine*& handle = cleared(engine);
    const fusible::Engine made =
        fusible::compile(given(path, "the path"), from_c(options != nullptr ? *options : fusible_options{}));
    handle = new fusible_engine{made, name_of(made.device()), to_c(made.inputs()), to_c(made.outputs())};
  });
}

fusible_status fusible_engine_save(const fusible_engine* engine, const char* path) {
  return status_of([&] { given(engine, "the engine")->engine.save(given(path, "the path")); });
}

void fusible_engine_free(fusible_engine* engine) { delete engine; }

const char* fusible_engine_device(const fusible_engine* engine) { return engine->device.c_str(); }

const fusible_tensor* fusible_engine_inputs(const fusible_engine* engine, size_t* count) {
  return list(engine->inputs, count);
}

const fusible_tensor* fusible_engine_outputs(const fusible_engine* engine, size_t* count) {
  return list(engine->outputs, count);
}

fusible_status fusible_engine_run(const fusible_engine* engine, const fusible_tensor* inputs, size_t count,
                                  fusible_results** results) {
  return status_of([&] {
    fusible_results*& handle = cleared(results);
    fusible::NamedTensors named;
    for (const fusible_tensor& input : given(inputs, count, "the list of inputs")) {
      const char* name = given(input.name, "the name of an input");
      require(named.emplace(name, from_c(input)).second, "input '{}' is given twice", name);
    }
    auto made = std::make_unique<fusible_results>(fusible_results{given(engine, "the engine")->engine.run(named)});
    for (const fusible::TensorInfo& info : engine->engine.outputs()) {
      const auto& [name, tensor] = *made->owned.find(info.name);
      made->tensors.push_back({name.c_str(), to_c(tensor.dtype), to_c(tensor.shape), tensor.data});
    }
    handle = made.release();
  });
}

const fusible_tensor* fusible_results_tensors(const fusible_results* results, size_t* count) {
  return list(results->tensors, count);
}

void fusible_results_free(fusible_results* results) { delete results; }

fusible_status fusible_context_create(const fusible_engine* engine, fusible_context** context) {
  return status_of([&] {
    fusible_context*& handle = cleared(context);
    handle = new fusible_context{given(engine, "the engine")->engine};
  });
}

void fusible_context_free(fusible_context* context) { delete context; }

fusible_status fusible_context_prepare(fusible_context* context, const fusible_shape* inputs, fusible_shape* outputs) {
  return status_of([&] {
    std::vector<fusible::Shape>& shapes = given(context, "the context")->shapes;
    std::ranges::transform(given(inputs, shapes.size(), "the list of inputs"), shapes.begin(),
                           [](const fusible_shape& shape) { return from_c(shape); });
    std::ranges::transform(context->context.prepare(shapes), given(outputs, "the list of outputs"),
                           [](const fusible::Shape& shape) { return to_c(shape); });
  });
}

fusible_status fusible_context_enqueue(fusible_context* context, const void* const* inputs, void* const* outputs,
                                       void* stream) {
  return status_of([&] {
    const fusible::Engine& engine = given(context, "the context")->engine;
    context->context.enqueue(given(inputs, engine.inputs().size(), "the list of inputs"),
                             given(outputs, engine.outputs().size(), "the list of outputs"), stream);
  });
}

fusible_status fusible_context_synchronize(fusible_context* context, void* stream) {
  return status_of([&] { given(context, "the context")->context.synchronize(stream); });
}
