#include "base/dtype.h"

#include <array>

namespace fusible {
namespace {

struct DTypeInfo {
  std::string_view name, short_name;
  std::size_t size;
};

// In the order of the enum.
constexpr std::array<DTypeInfo, 23> kDTypes{{
    {"bool", "bool", 1},
    {"uint2", "u2", 1},
    {"uint4", "u4", 1},
    {"uint8", "u8", 1},
    {"uint16", "u16", 2},
    {"uint32", "u32", 4},
    {"uint64", "u64", 8},
    {"int2", "i2", 1},
    {"int4", "i4", 1},
    {"int8", "i8", 1},
    {"int16", "i16", 2},
    {"int32", "i32", 4},
    {"int64", "i64", 8},
    {"float4_e2m1fn", "e2m1", 1},
    {"float8_e8m0fnu", "e8m0", 1},
    {"float8_e5m2", "e5m2", 1},
    {"float8_e4m3fn", "e4m3", 1},
    {"float8_e5m2fnuz", "e5m2fnuz", 1},
    {"float8_e4m3fnuz", "e4m3fnuz", 1},
    {"float16", "f16", 2},
    {"bfloat16", "bf16", 2},
    {"float32", "f32", 4},
    {"float64", "f64", 8},
}};

const DTypeInfo& info(DType dtype) { return kDTypes.at(static_cast<std::size_t>(dtype)); }

}  // namespace

std::size_t size_of(DType dtype) { return info(dtype).size; }
std::string_view name_of(DType dtype) { return info(dtype).name; }
std::string_view short_name(DType dtype) { return info(dtype).short_name; }

std::optional<DType> find_dtype(std::string_view name) {
  for (std::size_t i = 0; i < kDTypes.size(); ++i) {
    if (kDTypes[i].name == name || kDTypes[i].short_name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace fusible
