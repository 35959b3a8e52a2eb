#include "base/tensor.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <cstdlib>

#include "base/host_memory.h"

namespace fusible {

int64_t element_count(std::span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0) fail("the shape {} has a negative size", to_string(shape));
    count = checked_multiply(count, size);
  }
  return count;
}

std::string to_string(std::span<const int64_t> shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::shared_ptr<void> allocate_host(std::size_t bytes) {
  constexpr std::size_t kCacheLine = 64;
  constexpr std::size_t kHugePage = 2 << 20;
  require(bytes <= host_memory_bytes(), "a tensor of {} bytes is larger than the memory there is ({} bytes)", bytes,
          host_memory_bytes());
  const std::size_t alignment = bytes < kHugePage ? kCacheLine : kHugePage;
  // aligned_alloc takes several times as long, which a call of a few microseconds feels.
  std::size_t space = bytes + alignment;
  void* const block = std::malloc(space);
  require(block != nullptr, "out of host memory, asking for {} bytes", bytes);
  void* memory = block;
  std::align(alignment, bytes, memory, space);
  // Large tensors then cost fewer page faults and address translations. It is only advice, and may be refused.
  if (alignment == kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
  return {memory, [block](void* /*unused*/) { std::free(block); }};
}

std::string name_of(Device device) {
  return device.kind == Device::Kind::kCpu ? "cpu" : fmt::format("cuda:{}", device.index);
}

Tensor Tensor::allocate(DType dtype, Shape shape) {
  auto memory = allocate_host(checked_multiply(element_count(shape), static_cast<int64_t>(size_of(dtype))));
  return {.dtype = dtype, .shape = std::move(shape), .data = memory.get(), .owner = memory};
}

int64_t Tensor::count() const { return element_count(shape); }

}  // namespace fusible
