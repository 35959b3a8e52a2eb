#pragma once

#include <optional>
#include <string_view>

#include "fusible/tensor.h"

namespace fusible {

constexpr bool is_float(DType dtype) { return dtype >= DType::kE2M1; }
constexpr bool is_signed_integer(DType dtype) { return dtype >= DType::kI2 && dtype <= DType::kI64; }
constexpr bool is_unsigned_integer(DType dtype) { return dtype >= DType::kU2 && dtype <= DType::kU64; }
constexpr bool is_integer(DType dtype) { return is_signed_integer(dtype) || is_unsigned_integer(dtype); }
constexpr bool is_half(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }
constexpr bool is_4_bit(DType dtype) { return dtype == DType::kU4 || dtype == DType::kI4 || dtype == DType::kE2M1; }
constexpr bool is_2_bit(DType dtype) { return dtype == DType::kU2 || dtype == DType::kI2; }
/// Whether files and DLPack put several elements into a byte.
constexpr bool is_packed(DType dtype) { return is_4_bit(dtype) || is_2_bit(dtype); }
/// Whether it only holds quantized values, which a program casts before it computes with them.
constexpr bool is_code(DType dtype) { return is_packed(dtype) || (is_float(dtype) && dtype < DType::kF16); }

/// The type in which a back end holds values of `dtype` between instructions.
constexpr DType computed_as(DType dtype) {
  if (is_float(dtype)) return dtype == DType::kF64 ? dtype : DType::kF32;
  if (is_packed(dtype)) return is_signed_integer(dtype) ? DType::kI8 : DType::kU8;
  return dtype;
}

/// Those of an element in a file.
inline int bits_of(DType dtype) {
  return is_2_bit(dtype) ? 2 : is_4_bit(dtype) ? 4 : 8 * static_cast<int>(size_of(dtype));
}

/// The name in the IR's text, such as "f32".
std::string_view short_name(DType dtype);
/// Takes NumPy's name or the short one.
std::optional<DType> find_dtype(std::string_view name);

}  // namespace fusible
