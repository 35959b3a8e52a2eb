#pragma once

#include <span>

#include "cuda/plugin.h"
#include "cuda/plugin/runtime.h"

namespace fusible::cuda {

struct KernelNode {
  cudaKernelNodeParams parameters{};
  /// Those other than the overlap, which a graph has on its edge.
  std::span<const cudaLaunchAttribute> attributes;
  bool overlaps = false;
};

class DeviceLaunch : public Launch {
 public:
  virtual bool is_empty() const = 0;
  /// `fault_code` goes into the fault signal on a bad index.
  virtual void aim(const Addresses& addresses, const Signals& signals, int fault_code) = 0;
  virtual void start(cudaStream_t stream) = 0;
  /// Nothing for a library's call, whose kernels are its own.
  virtual std::optional<KernelNode> as_node() { return std::nullopt; }
};

/// Machine code on a device.
struct Module {
  Module(const std::string& cubin, int device);
  std::shared_ptr<CUlib_st> library;
  cudaKernel_t kernel = nullptr;
};

std::shared_ptr<Executable> make_executable(GeneratedKernel kernel, std::shared_ptr<const Module> module, int device);
std::shared_ptr<Executable> make_executable(LibraryProduct product, int device);

/// A `marker`, if there is one, is launched after each library call.
std::unique_ptr<Sequence> make_sequence(std::vector<std::unique_ptr<Launch>> launches, Signals signals,
                                        const Executable* marker, int device);

}  // namespace fusible::cuda
