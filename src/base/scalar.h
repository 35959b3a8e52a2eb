// One element of any type, for code where simplicity matters more than speed.
#pragma once

#include <cstdint>
#include <variant>

#include "base/dtype.h"

namespace fusible {

/// Floats are held as double; integers and booleans as int64 (uint64 by its bits).
using Scalar = std::variant<double, std::int64_t>;

double to_double(Scalar value);

/// Converts as ONNX's Cast does: floats round to nearest even, integers wrap, and float to integer truncates.
/// base/codes.h says which types saturate.
Scalar convert(Scalar value, DType from, DType to);

/// Element `index` of a host tensor, which need not be aligned.
Scalar read_element(const Tensor& tensor, std::int64_t index);
/// Rounds or wraps `value` to the tensor's type.
void write_element(const Tensor& tensor, std::int64_t index, Scalar value);
/// Writes each element of `from` to its place in `to`, which may have another type.
void convert_elements(const Tensor& from, const Tensor& to);

}  // namespace fusible
