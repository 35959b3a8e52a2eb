#pragma once

#include <memory>
#include <vector>

#include "plan/backend.h"

namespace fusible {

/// Memory that only grows.
class GrowingBlock {
 public:
  void* reserve(Backend& backend, std::size_t bytes, bool is_captured = false) {
    if (bytes > bytes_ || !memory_) {
      // Freeing would stop a capture, and a caller's graph may still use the old block.
      if (is_captured || was_captured_) retired_.push_back(memory_);
      memory_ = {};
      memory_ = backend.allocate(bytes);
      bytes_ = bytes;
      was_captured_ = false;
    }
    was_captured_ |= is_captured;
    return memory_.get();
  }

 private:
  std::shared_ptr<void> memory_;
  std::size_t bytes_ = 0;
  bool was_captured_ = false;
  std::vector<std::shared_ptr<void>> retired_;
};

}  // namespace fusible
