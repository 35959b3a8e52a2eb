// Decides where a model runs.
#pragma once

#include <memory>
#include <string>

#include "base/cache.h"
#include "kernels/target.h"
#include "plan/backend.h"

namespace fusible {

struct Placing {
  Device device{};
  Target target;
  /// The name of the target that is most like the card. Empty for the CPU.
  std::string card_kind{};
  /// Why "auto" took the CPU.
  std::string why_not_gpu{};
  /// Whether the CPU was given a GPU's target, and so rounds the operands of products as that does.
  bool rounds_as_gpu = false;
};

/// `device` is "auto", "cpu", "cuda" or "cuda:N". An empty `target` means the device's own, or `preferred_target` where
/// there is one and the device can run it.
Placing place(std::string_view device, std::string_view target, std::string_view preferred_target = {});

std::shared_ptr<Backend> open_backend(const Placing& placing, std::shared_ptr<Cache> cache);

}  // namespace fusible
