#pragma once

#include <bit>
#include <map>
#include <mutex>

#include "base/tensor.h"
#include "plan/backend.h"

namespace fusible {

/// Tensors for the work of one stream, whose memory is used again once they are dropped: a driver allocates slowly.
class TensorPool {
 public:
  Tensor allocate(Backend& backend, DType dtype, Shape shape) const {
    constexpr std::size_t kLeastBytes = 256;
    const auto wanted =
        static_cast<std::size_t>(checked_multiply(element_count(shape), static_cast<int64_t>(size_of(dtype))));
    // With so few sizes, a tensor that grows from call to call leaves at most its own size behind.
    const std::size_t bytes = std::bit_ceil(std::max(wanted, kLeastBytes));
    std::shared_ptr<void> block = idle_->take(bytes);
    if (!block) block = backend.allocate(bytes);
    void* data = block.get();
    auto give_back = [idle = idle_, bytes, block = std::move(block)](void* /*data*/) mutable {
      idle->put(bytes, std::move(block));
    };
    return {dtype, std::move(shape), data, backend.device(), std::shared_ptr<void>(data, std::move(give_back))};
  }

 private:
  class Idle {
   public:
    std::shared_ptr<void> take(std::size_t bytes) {
      const std::scoped_lock lock(mutex_);
      auto found = blocks_.extract(bytes);
      return found ? std::move(found.mapped()) : nullptr;
    }

    void put(std::size_t bytes, std::shared_ptr<void> block) {
      const std::scoped_lock lock(mutex_);
      blocks_.emplace(bytes, std::move(block));
    }

   private:
    std::mutex mutex_;
    std::multimap<std::size_t, std::shared_ptr<void>> blocks_;
  };

  std::shared_ptr<Idle> idle_ = std::make_shared<Idle>();
};

}  // namespace fusible
