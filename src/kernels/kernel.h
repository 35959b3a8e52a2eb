// What a family hands to the CUDA back end. It is plain data, for any sizes.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/dim.h"

namespace fusible {

/// A tensor that the copy engine reads in boxes whose rows are 128 bytes, swizzled for `wgmma`.
/// It rounds float32 to TF32.
struct TensorMap {
  struct Axis {
    /// The stride counts elements.
    Dim size, stride;
    int box = 1;
  };
  static constexpr int kScratch = -1;
  /// Its place in `Region::accesses()`, or the start of the scratch memory.
  int access = kScratch;
  DType dtype = DType::kF16;
  Dim row_size;
  /// The other axes, innermost first. There are at most four.
  std::vector<Axis> axes;

  /// Makes a box's rows one tap of each of `box` windows. The axes are then an image's places, and its batch.
  struct Windows {
    int box = 0;
    /// For each axis of places: the first window's start, the last one's from the last place, and their distance.
    std::vector<int> first_corner{}, last_corner{}, steps{};
  };
  std::optional<Windows> windows{};
};

/// Source that defines `kKernelName`. It takes the `Arguments` of common/arguments.cuh, and then the tensor maps.
struct GeneratedKernel {
  static constexpr const char* kKernelName = "fusible_kernel";
  /// Words through which blocks meet. They start at 0. The first is a grid's barrier, and a launch leaves the rest at
  /// 0.
  static constexpr int kCounters = 1024;
  std::string source;
  int threads = 0;
  /// No launch is made where this is 0.
  Dim blocks = 0;
  int shared_bytes = 0;
  int cluster = 1;
  /// Whether its blocks wait for each other, and so must all be resident.
  bool cooperative = false;
  /// Whether it may start before the kernel ahead of it ends.
  bool overlaps = false;
  Dim scratch_bytes = 0;
  std::vector<TensorMap> maps{};
  /// Sizes that it counts in 32 bits.
  Dims counted{};
};

/// A cuBLASLt call on accesses 0, 1 and 2: out[batch, m, n] = a[batch, m, :] . b[batch, n, :], with float32 sums.
struct LibraryProduct {
  struct Matrix {
    DType dtype = DType::kF32;
    Dim row_stride, batch_stride;
  };
  /// Room for split sums. It is what cuBLAS asks for before Hopper.
  static constexpr std::size_t kScratchBytes = std::size_t{4} << 20;
  Dim batch, m, n, k;
  Matrix a, b, out;

  /// Where a and b are NVFP4. The accesses are then those of an anchor::Fp4Product.
  struct Fp4 {
    float factor = 1;
    std::optional<DType> bias;
    bool has_relu = false;
  };
  std::optional<Fp4> fp4{};
};

using Kernel = std::variant<GeneratedKernel, LibraryProduct>;

}  // namespace fusible
