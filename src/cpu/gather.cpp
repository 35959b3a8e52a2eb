#include "cpu/gather.h"

#include <array>
#include <cstring>

namespace fusible::cpu {

Outcome GatherReader::read(const Memory& memory, int64_t first, int64_t count, Pointer to) const {
  if (size_ == 0) {  // There is nothing to clamp to.
    std::memset(to.address, 0, count * size_of(to.dtype));
    return Outcome::kClampedAnIndex;
  }
  if (indices_.inner_stride() == 0 && indices_.factors().back().size >= kShortestRow)
    return read_rows(memory, first, count, to);
  std::array<int64_t, kTile> tile;
  const std::span<int64_t> offsets(tile.data(), count);
  cpu::read(memory.operand(1), indices_, first, count, {offsets.data(), DType::kI64});
  const bool clamps = std::ranges::any_of(offsets, [&](int64_t index) { return is_outside(index); });
  data_.for_each_run(first, count, [&](int64_t done, int64_t offset, int64_t size) {
    for (int64_t& index : offsets.subspan(done, size)) {
      index = offset + offset_of(index);
      offset += data_.inner_stride();
    }
  });
  read_at(memory.operand(0), offsets, to);
  return clamps ? Outcome::kClampedAnIndex : Outcome::kDone;
}

Outcome GatherReader::read_rows(const Memory& memory, int64_t first, int64_t count, Pointer to) const {
  Outcome outcome = Outcome::kDone;
  indices_.for_each_run(first, count, [&](int64_t done, int64_t offset, int64_t size) {
    const Pointer stored = memory.operand(1) + offset;
    const int64_t index = stored.dtype == DType::kI64 ? *static_cast<int64_t*>(stored.address)
                                                      : *static_cast<std::int32_t*>(stored.address);
    if (is_outside(index)) outcome = Outcome::kClampedAnIndex;
    cpu::read(memory.operand(0) + offset_of(index), data_, first + done, size, to + done);
  });
  return outcome;
}

}  // namespace fusible::cpu
