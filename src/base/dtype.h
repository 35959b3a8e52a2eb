#pragma once

#include <optional>
#include <string_view>

#include "fusible/tensor.h"

namespace fusible {

constexpr bool is_float(DType dtype) { return dtype >= DType::kF16; }
constexpr bool is_signed_integer(DType dtype) { return dtype >= DType::kI8 && dtype <= DType::kI64; }
constexpr bool is_unsigned_integer(DType dtype) { return dtype >= DType::kU8 && dtype <= DType::kU64; }
constexpr bool is_integer(DType dtype) { return is_signed_integer(dtype) || is_unsigned_integer(dtype); }
constexpr bool is_half(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }

/// The name in the IR's text, such as "f32".
std::string_view short_name(DType dtype);
/// Takes NumPy's name or the short one.
std::optional<DType> find_dtype(std::string_view name);

}  // namespace fusible
