#include "base/scalar.h"

#include <cstring>
#include <type_traits>

#include "base/elements.h"

namespace fusible {
namespace {

template <class T>
Scalar widen(T element) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::int64_t>(element);
  } else if constexpr (IsSmallInteger<T>) {
    return widen(element.value());
  } else if constexpr (std::is_floating_point_v<T>) {
    return static_cast<double>(element);
  } else {
    return static_cast<double>(static_cast<float>(element));
  }
}

template <class T>
T narrow(Scalar value) {
  if constexpr (std::is_integral_v<T>) {
    const auto* integer = std::get_if<std::int64_t>(&value);
    return integer != nullptr ? static_cast<T>(*integer) : truncate<T>(std::get<double>(value));
  } else if constexpr (IsSmallInteger<T>) {
    return std::visit([](auto held) { return T(held); }, value);
  } else {
    return static_cast<T>(to_double(value));
  }
}

}  // namespace

double to_double(Scalar value) {
  return std::visit([](auto held) { return static_cast<double>(held); }, value);
}

Scalar convert(Scalar value, DType from, DType to) {
  if (to == DType::kBool) return std::int64_t{to_double(value) != 0 ? 1 : 0};
  if (from == DType::kU64 && is_float(to)) {
    value = static_cast<double>(static_cast<std::uint64_t>(std::get<std::int64_t>(value)));
  }
  return visit_element_type(to, [&]<class T>(T) { return widen(narrow<T>(value)); });
}

Scalar read_element(const Tensor& tensor, std::int64_t index) {
  return visit_element_type(tensor.dtype, [&]<class T>(T element) {
    std::memcpy(static_cast<void*>(&element), tensor.as<std::byte>() + index * sizeof(T), sizeof(T));
    return widen(element);
  });
}

void write_element(const Tensor& tensor, std::int64_t index, Scalar value) {
  if (tensor.dtype == DType::kBool) value = convert(value, DType::kF64, DType::kBool);
  visit_element_type(tensor.dtype, [&]<class T>(T) { tensor.as<T>()[index] = narrow<T>(value); });
}

void convert_elements(const Tensor& from, const Tensor& to) {
  for (std::int64_t i = 0, count = from.count(); i < count; ++i) write_element(to, i, read_element(from, i));
}

}  // namespace fusible
