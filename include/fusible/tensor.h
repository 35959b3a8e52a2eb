#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "fusible/error.h"

namespace fusible {

/// As in NumPy, an element of 2 or 4 bits has a byte to itself. Only a model's weights are packed.
// clang-format off
enum class DType : std::uint8_t {
  kBool,
  kU2, kU4, kU8, kU16, kU32, kU64,
  kI2, kI4, kI8, kI16, kI32, kI64,
  kE2M1, kE8M0, kE5M2, kE4M3, kE5M2Fnuz, kE4M3Fnuz, kF16, kBF16, kF32, kF64,
};
// clang-format on

FUSIBLE_API std::size_t size_of(DType dtype);
/// NumPy's name for the type, such as "float32".
FUSIBLE_API std::string_view name_of(DType dtype);

using Shape = std::vector<std::int64_t>;

struct Device {
  enum class Kind : std::uint8_t { kCpu, kCuda };
  Kind kind = Kind::kCpu;
  int index = 0;

  bool operator==(const Device&) const = default;
};

/// "cpu" or "cuda:N".
FUSIBLE_API std::string name_of(Device device);

/// A handle to dense, row-major elements. Copies share them.
struct FUSIBLE_API Tensor {
  DType dtype = DType::kF32;
  Shape shape{};
  void* data = nullptr;
  Device device{};
  /// Keeps `data` alive. Empty where the caller does.
  std::shared_ptr<void> owner{};

  /// Uninitialised host memory.
  static Tensor allocate(DType dtype, Shape shape);

  std::int64_t count() const;
  std::size_t bytes() const { return count() * size_of(dtype); }

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

using NamedTensors = std::map<std::string, Tensor, std::less<>>;

}  // namespace fusible
