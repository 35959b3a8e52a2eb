#include "buffer.h"

#include <memory>

#include "base/dtype.h"
#include "base/error.h"

namespace fusible::python {
namespace {

template <class Array>
Tensor borrow(const Array& array, DType dtype, const Shape& shape, Device device) {
  return {.dtype = dtype,
          .shape = shape,
          .data = const_cast<void*>(static_cast<const void*>(array.data())),
          .device = device,
          .owner = std::make_shared<Array>(array)};
}

nb::capsule owner_of(const Tensor& tensor) {
  return {new Tensor(tensor), [](void* kept) noexcept { delete static_cast<Tensor*>(kept); }};
}

}  // namespace

Tensor borrow_bytes(const ConstBytes& bytes, std::string_view dtype, const Shape& shape) {
  const std::optional<DType> found = find_dtype(dtype);
  require(found.has_value(), "the type {} is not supported", dtype);
  Tensor tensor = borrow(bytes, *found, shape, Device{});
  ensure(tensor.bytes() == bytes.size(), "an array's bytes do not match its shape");
  return tensor;
}

Tensor borrow_dlpack(nb::handle producer) {
  nb::ndarray<nb::ro, nb::c_contig> array;
  require(nb::try_cast(producer, array), "this {} cannot be shared as a dense tensor through DLPack",
          nb::inst_name(producer).c_str());
  const std::optional<DType> dtype = from_dlpack(array.dtype());
  require(dtype.has_value(), "its type (DLPack's code {}, of {} bits) is not supported", array.dtype().code,
          array.dtype().bits);
  const std::optional<Device> device = from_dlpack(nb::dlpack::device{array.device_type(), array.device_id()});
  require(device.has_value(), "it is neither on the CPU nor on a CUDA device");
  require(array.data() != nullptr || array.size() == 0, "it holds no data");
  return borrow(array, *dtype, Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()), *device);
}

nb::ndarray<nb::numpy, std::uint8_t> share_bytes(const Tensor& tensor) {
  ensure(tensor.device == Device{}, "NumPy was offered device memory");
  return {tensor.data, {tensor.bytes()}, owner_of(tensor)};
}

nb::ndarray<nb::array_api> share_dlpack(const Tensor& tensor) {
  const std::vector<std::size_t> shape(tensor.shape.begin(), tensor.shape.end());
  const nb::dlpack::device device = to_dlpack(tensor.device);
  return {tensor.data,        shape.size(),        shape.data(),
          owner_of(tensor),   /*strides=*/nullptr, to_dlpack(tensor.dtype),
          device.device_type, device.device_id};
}

std::vector<Tensor> run_and_wait(const Engine& engine, const NamedTensors& inputs, bool keep_on_device) {
  const NamedTensors named = engine.run(inputs, keep_on_device ? Engine::Results::kOnDevice : Engine::Results::kOnHost);
  std::vector<Tensor> outputs;
  for (const TensorInfo& output : engine.outputs()) outputs.push_back(named.at(output.name));
  return outputs;
}

}  // namespace fusible::python
