// All that touches CUDA is in a library of its own, so that the core runs where there is no NVIDIA software.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/cache.h"
#include "kernels/kernel.h"
#include "plan/backend.h"
#include "plan/targets.h"

namespace fusible::cuda {

struct MachineCode {
  std::string cubin;
  /// The compiler's report, with the registers and any spills.
  std::string log;
};

using GenerateKernel = std::function<Kernel(const Step&)>;

class Plugin {
 public:
  virtual ~Plugin() = default;
  /// It needs no GPU. `architecture` is as "sm_90a".
  virtual MachineCode compile(const std::string& source, const std::string& architecture) const = 0;
  /// Throws the cause where there is no such card.
  virtual Card describe(int index) const = 0;
  virtual std::shared_ptr<Backend> make_backend(int index, GenerateKernel generate,
                                                std::shared_ptr<Cache> cache) const = 0;
};

/// Opens the library on first use. Throws the cause where it cannot.
const Plugin& plugin();

}  // namespace fusible::cuda

/// The library's one symbol.
extern "C" FUSIBLE_API const fusible::cuda::Plugin* fusible_cuda_plugin();
