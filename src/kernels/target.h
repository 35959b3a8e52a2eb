#pragma once

#include <string>

namespace fusible {

/// What kernels are planned for. Rates are those that a good kernel sustains, not the data sheet's.
struct Target {
  std::string name;
  /// The compute capability, as 90 for 9.0. It is 0 for the CPU.
  int sm = 0;
  int multiprocessors = 1;
  /// The most that one block may use.
  int shared_bytes = 0;
  double clocks_per_us = 0;
  /// Of one multiprocessor in one clock: with 16-bit operands and float32 sums, and in plain float32.
  double tensor_flops = 0, float_flops = 0;
  double memory_bytes_per_us = 0;
  double l2_bytes = 0;

  bool is_gpu() const { return sm > 0; }
  bool has_wgmma() const { return sm == 90; }
  bool has_fp8() const { return sm >= 89; }
  bool has_fp4() const { return sm >= 100; }
  bool has_dependent_launch() const { return sm >= 90; }
  /// Only the data-centre chips go past the portable 8.
  int largest_cluster() const {
    if (sm < 90) return 1;
    return sm < 110 ? 16 : 8;
  }
  /// With one block on each multiprocessor. A cluster stays within one group of them, so large ones leave some idle.
  /// Groups differ from chip to chip. These give what one H100 reports for clusters of 2 to 16.
  int clusters_at_once(int cluster) const {
    constexpr int kOnlyForPairs = 8, kLargeGroups = 2, kLargeGroup = 18, kGroup = 16;
    const int rest = multiprocessors - kOnlyForPairs - kLargeGroups * kLargeGroup;
    if (cluster <= 2 || rest < 0) return multiprocessors / cluster;
    return kLargeGroups * (kLargeGroup / cluster) + rest / kGroup * (kGroup / cluster) + rest % kGroup / cluster;
  }
  /// NVRTC's name for it. `wgmma` needs the suffix.
  std::string architecture() const { return "sm_" + std::to_string(sm) + (has_wgmma() ? "a" : ""); }
};

}  // namespace fusible
