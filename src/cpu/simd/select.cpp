#include <vector>

#include "cpu/simd/kernels.h"

namespace fusible::cpu {

std::span<const Kernels* const> supported_kernels() {
  static const auto kSupported = [] {
    std::vector<const Kernels*> supported;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512dq")) supported.push_back(&avx512::kKernels);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) supported.push_back(&avx2::kKernels);
#endif
    supported.push_back(&baseline::kKernels);
    return supported;
  }();
  return kSupported;
}

const Kernels& kernels() {
  static const Kernels& fastest = *supported_kernels().front();
  return fastest;
}

}  // namespace fusible::cpu
