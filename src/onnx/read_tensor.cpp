#include "onnx/read_tensor.h"

#include <algorithm>

#include "base/scalar.h"
#include "onnx/protobuf.h"
#include "ops/quantization.h"

namespace fusible::onnx {
namespace {

struct TensorMessage {
  std::string_view name, raw;
  Shape shape;
  int64_t element_type = 0, is_external = 0;
  std::vector<float> floats;
  std::vector<double> doubles;
  /// int32_data, int64_data or uint64_data. A narrow float is there as its bits.
  std::vector<int64_t> integers;
  ExternalData::Entries external;
};

TensorMessage parse(std::string_view message) {
  TensorMessage tensor;
  const auto add_entry = [&](std::string_view entry) {
    std::string_view key;
    std::string_view value;
    Field::for_each(entry, [&](Field& field) { return field.read(1, key) || field.read(2, value); });
    tensor.external[key] = value;
  };
  Field::for_each(message, [&](Field& field) {
    return field.read(1, tensor.shape) || field.read(2, tensor.element_type) || field.read(4, tensor.floats) ||
           field.read(5, tensor.integers) || field.read(7, tensor.integers) || field.read(8, tensor.name) ||
           field.read(9, tensor.raw) || field.read(10, tensor.doubles) || field.read(11, tensor.integers) ||
           field.message(13, add_entry) || field.read(14, tensor.is_external);
  });
  return tensor;
}

template <class T>
Tensor from_list(const std::vector<T>& values, DType dtype, const Shape& shape) {
  require(std::ssize(values) == element_count(shape), "it has {} values, but its shape {} needs {}", values.size(),
          to_string(shape), element_count(shape));
  Tensor tensor = Tensor::allocate(is_half(dtype) ? DType::kU16 : is_code(dtype) ? DType::kU8 : dtype, shape);
  for (int64_t i = 0; const T value : values) write_element(tensor, i++, Scalar(value));
  tensor.dtype = dtype;
  return tensor;
}

Tensor from_bytes(const MappedFile& data, Tensor tensor) {
  tensor.data = const_cast<char*>(data.bytes.data());
  tensor.owner = data.owner;
  if (tensor.dtype != DType::kBool) return tensor;
  // Any byte but 0 is true in a file, and only 1 is in a graph.
  Tensor normal = Tensor::allocate(tensor.dtype, tensor.shape);
  convert_elements(tensor, normal);
  return normal;
}

// Packed elements come as bytes.
Tensor load_stored(const TensorMessage& message, TensorStorage& storage) {
  Tensor tensor{to_dtype(message.element_type), message.shape};
  if (is_packed(tensor.dtype)) tensor = {DType::kU8, {ceil_div(tensor.count(), int64_t{8} / bits_of(tensor.dtype))}};
  const std::size_t size = checked_multiply(tensor.count(), static_cast<int64_t>(size_of(tensor.dtype)));
  if (size == 0) return Tensor::allocate(tensor.dtype, tensor.shape);
  if (message.is_external != 0) return from_bytes(storage.external.find(message.external, size), tensor);
  if (!message.raw.empty()) {
    require(message.raw.size() == size, "it has {} bytes, but its shape {} needs {}", message.raw.size(),
            to_string(tensor.shape), size);
    return from_bytes({message.raw, storage.owner}, tensor);
  }
  if (tensor.dtype == DType::kF32) return from_list(message.floats, tensor.dtype, tensor.shape);
  if (tensor.dtype == DType::kF64) return from_list(message.doubles, tensor.dtype, tensor.shape);
  return from_list(message.integers, tensor.dtype, tensor.shape);
}

Tensor load(const TensorMessage& message, TensorStorage& storage) {
  const DType dtype = to_dtype(message.element_type);
  const Tensor stored = load_stored(message, storage);
  return is_packed(dtype) ? ops::unpack(stored, dtype, message.shape) : stored;
}

// The indices are [count] positions in the flattened tensor, or [count, rank] coordinates.
Tensor densify(const Tensor& values, const Tensor& indices, const Shape& shape) {
  const bool is_flat = indices.shape == Shape{values.count()};
  require(indices.dtype == DType::kI64 && (is_flat || indices.shape == Shape{values.count(), std::ssize(shape)}),
          "a sparse tensor's indices do not fit its values");
  Tensor dense = Tensor::allocate(values.dtype, shape);
  std::fill_n(dense.as<char>(), dense.bytes(), 0);
  const Shape bounds = is_flat ? Shape{dense.count()} : shape;
  for (int64_t i = 0, next = 0; i < values.count(); ++i) {
    int64_t position = 0;
    for (const int64_t bound : bounds) {
      const int64_t index = std::get<int64_t>(read_element(indices, next++));
      require(0 <= index && index < bound, "a sparse tensor's index {} is out of range", index);
      position = position * bound + index;
    }
    write_element(dense, position, read_element(values, i));
  }
  return dense;
}

}  // namespace

ModelTensor read_tensor(std::string_view message, const std::shared_ptr<TensorStorage>& storage) {
  // Parsed here to find any damage, and again when it is loaded, so that lists of values are not held twice.
  const TensorMessage parsed = parse(message);
  const auto loader = [=, name = parsed.name](auto read) {
    return [=] {
      return in_context(name.empty() ? "a tensor" : fmt::format("tensor '{}'", name),
                        [&] { return read(parse(message), *storage); });
    };
  };
  ModelTensor tensor{parsed.name, loader(load)};
  constexpr int64_t kUint4 = 21, kFloat4 = 23;
  if (kUint4 <= parsed.element_type && parsed.element_type <= kFloat4) {
    tensor.load_packed = loader([](const TensorMessage& whole, TensorStorage& from) {
      return std::pair(Tensor{to_dtype(whole.element_type), whole.shape}, load_stored(whole, from));
    });
  }
  return tensor;
}

ModelTensor read_sparse_tensor(std::string_view message, const std::shared_ptr<TensorStorage>& storage) {
  std::string_view values_message;
  std::string_view indices_message;
  Shape shape;
  Field::for_each(message, [&](Field& field) {
    return field.read(1, values_message) || field.read(2, indices_message) || field.read(3, shape);
  });
  const ModelTensor values = read_tensor(values_message, storage);
  const ModelTensor indices = read_tensor(indices_message, storage);
  return {values.name, [=] { return densify(values.load(), indices.load(), shape); }};
}

}  // namespace fusible::onnx
