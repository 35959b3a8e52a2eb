#include "cpu/gather.h"

#include <array>
#include <cstring>

namespace fusible::cpu {

Outcome GatherReader::read(const Memory& memory, int64_t first, int64_t count, Pointer to) const {
  if (size_ == 0) {  // There is nothing to clamp to.
    std::memset(to.address, 0, count * size_of(to.dtype));
    return Outcome::kClampedAnIndex;
  }
  std::array<int64_t, kTile> tile;
  const std::span<int64_t> offsets(tile.data(), count);
  cpu::read(memory.operand(1), indices_, first, count, {offsets.data(), DType::kI64});
  const bool clamps = std::ranges::any_of(offsets, [&](int64_t index) { return index < -size_ || index >= size_; });
  data_.for_each_run(first, count, [&](int64_t done, int64_t offset, int64_t size) {
    for (int64_t& index : offsets.subspan(done, size)) {
      index = offset + std::clamp<int64_t>(index < 0 ? index + size_ : index, 0, size_ - 1) * stride_;
      offset += data_.inner_stride();
    }
  });
  read_at(memory.operand(0), offsets, to);
  return clamps ? Outcome::kClampedAnIndex : Outcome::kDone;
}

}  // namespace fusible::cpu
