#include "direct.h"

#include <algorithm>
#include <cstddef>
#include <exception>
#include <string>
#include <utility>

#include "base/error.h"

namespace fusible::python {
namespace {

std::byte* address_of(const nb::dlpack::dltensor& tensor) {
  return static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
}

/// Whether all elements exist, in row-major order, each aligned to its size.
bool is_dense(const nb::dlpack::dltensor& tensor) {
  if (std::ranges::count(tensor.shape, tensor.shape + tensor.ndim, 0) > 0) return true;
  std::int64_t stride = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != stride) return false;
    stride *= tensor.shape[axis];
  }
  return tensor.data != nullptr && reinterpret_cast<std::uintptr_t>(address_of(tensor)) % (tensor.dtype.bits / 8) == 0;
}

}  // namespace

void DirectCaller::Release::operator()(ManagedTensor* tensor) const {
  if (tensor->deleter != nullptr) tensor->deleter(tensor);
}

std::optional<DirectCaller::Arguments> DirectCaller::view_inputs(const nb::tuple& inputs) const {
  const std::vector<TensorInfo>& expected = engine_.inputs();
  if (expected.empty() || inputs.size() != expected.size() || !engine_.knows_output_shapes()) return std::nullopt;
  Arguments arguments{.api = find_exchange_api(inputs[0])};
  if (arguments.api == nullptr || arguments.api->view == nullptr) return std::nullopt;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (i > 0 && find_exchange_api(inputs[i]) != arguments.api) return std::nullopt;
    nb::dlpack::dltensor tensor;
    if (arguments.api->view(inputs[i].ptr(), &tensor) != 0) {
      PyErr_Clear();  // The general way names the input and the cause.
      return std::nullopt;
    }
    if (tensor.dtype != to_dlpack(expected[i].dtype) || from_dlpack(tensor.device) != engine_.device() ||
        !is_dense(tensor)) {
      return std::nullopt;
    }
    arguments.shapes.emplace_back(tensor.shape, tensor.shape + tensor.ndim);
    arguments.addresses.push_back(address_of(tensor));
  }
  return arguments;
}

DirectCaller::Output DirectCaller::allocate(const ExchangeApi& api, DType dtype, const Shape& shape) const {
  nb::dlpack::dltensor prototype{.device = to_dlpack(engine_.device()),
                                 .ndim = static_cast<std::int32_t>(shape.size()),
                                 .dtype = to_dlpack(dtype),
                                 .shape = const_cast<std::int64_t*>(shape.data())};
  ManagedTensor* tensor = nullptr;
  std::string cause;
  const auto keep = [](void* context, const char*, const char* message) {
    *static_cast<std::string*>(context) = message;
  };
  if (api.allocate(&prototype, &tensor, &cause, keep) != 0) fail("cannot allocate an output: {}", cause);
  return Output(tensor);
}

DirectCaller::Lane& DirectCaller::lane_of(Stream stream) {
  const std::scoped_lock lock(mutex_);
  return lanes_.try_emplace(stream, engine_, stream).first->second;
}

std::vector<DirectCaller::Output> DirectCaller::enqueue(const Arguments& arguments, Stream stream) {
  Lane& lane = lane_of(stream);
  const std::scoped_lock lock(lane.mutex);
  const std::vector<Shape>& shapes = lane.context.prepare(arguments.shapes);
  std::vector<Output> outputs(shapes.size());
  std::vector<void*> addresses(shapes.size());
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    outputs[i] = allocate(*arguments.api, engine_.outputs()[i].dtype, shapes[i]);
    addresses[i] = address_of(outputs[i]->tensor);
  }
  lane.context.enqueue(arguments.addresses, addresses, stream);
  lane.pending = engine_.device().kind != Device::Kind::kCpu;
  if (!lane.pending) lane.context.synchronize();
  return outputs;
}

nb::object DirectCaller::call(const nb::tuple& inputs) {
  const std::optional<Arguments> arguments = view_inputs(inputs);
  if (!arguments) return nb::none();
  const nb::dlpack::device device = to_dlpack(engine_.device());
  Stream stream = nullptr;
  if (arguments->api->current_stream(device.device_type, device.device_id, &stream) != 0) throw nb::python_error();

  std::vector<Output> outputs;
  {
    const nb::gil_scoped_release release;
    outputs = enqueue(*arguments, stream);
  }

  nb::object results = nb::steal(PyTuple_New(std::ssize(outputs)));
  if (!results.is_valid()) throw nb::python_error();
  for (Py_ssize_t i = 0; i < std::ssize(outputs); ++i) {
    void* object = nullptr;
    if (arguments->api->wrap(outputs[i].release(), &object) != 0) throw nb::python_error();
    PyTuple_SET_ITEM(results.ptr(), i, static_cast<PyObject*>(object));
  }
  return results;
}

void DirectCaller::synchronize() {
  const nb::gil_scoped_release release;
  std::vector<Lane*> lanes;
  {
    const std::scoped_lock lock(mutex_);
    for (auto& [stream, lane] : lanes_) lanes.push_back(&lane);
  }
  std::exception_ptr failure;
  for (Lane* lane : lanes) {
    const std::scoped_lock lock(lane->mutex);
    try {
      // An idle lane's stream may have been destroyed, but a replayed graph may still have set its flag.
      lane->context.synchronize(std::exchange(lane->pending, false) ? lane->stream : nullptr);
    } catch (const Error&) {
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace fusible::python
