// The C++ type of each element type.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstdint>
#include <limits>

#include "base/codes.h"
#include "base/dtype.h"
#include "base/error.h"

namespace fusible {

/// Calls `visit` with a zero of the C++ type. A bool is a uint8.
template <class Visitor>
auto visit_element_type(DType dtype, Visitor&& visit) {
  // clang-format off
  switch (dtype) {
    case DType::kBool: case DType::kU8: return visit(std::uint8_t{});
    case DType::kU16: return visit(std::uint16_t{});
    case DType::kU32: return visit(std::uint32_t{});
    case DType::kU64: return visit(std::uint64_t{});
    case DType::kI8: return visit(std::int8_t{});
    case DType::kI16: return visit(std::int16_t{});
    case DType::kI32: return visit(std::int32_t{});
    case DType::kI64: return visit(std::int64_t{});
    case DType::kU2: return visit(SmallInteger<std::uint8_t, 2>{});
    case DType::kU4: return visit(SmallInteger<std::uint8_t, 4>{});
    case DType::kI2: return visit(SmallInteger<std::int8_t, 2>{});
    case DType::kI4: return visit(SmallInteger<std::int8_t, 4>{});
    case DType::kE2M1: return visit(E2M1{});
    case DType::kE8M0: return visit(E8M0{});
    case DType::kE5M2: return visit(E5M2{});
    case DType::kE4M3: return visit(E4M3{});
    case DType::kE5M2Fnuz: return visit(E5M2Fnuz{});
    case DType::kE4M3Fnuz: return visit(E4M3Fnuz{});
    case DType::kF16: return visit(Eigen::half{});
    case DType::kBF16: return visit(Eigen::bfloat16{});
    case DType::kF32: return visit(float{});
    case DType::kF64: return visit(double{});
  }
  // clang-format on
  bug("unknown element type");
}

/// C++ leaves a float outside the integer's range undefined, and so does ONNX: saturate, as a GPU does.
template <class T>
T truncate(double value) {
  if (std::isnan(value)) return 0;
  if (value <= static_cast<double>(std::numeric_limits<T>::min())) return std::numeric_limits<T>::min();
  if (value >= static_cast<double>(std::numeric_limits<T>::max())) return std::numeric_limits<T>::max();
  return static_cast<T>(value);
}

}  // namespace fusible
