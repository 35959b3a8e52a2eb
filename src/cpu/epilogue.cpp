#include "cpu/epilogue.h"

namespace fusible::cpu {
namespace {

// Longer tables would push the real work out of the cache.
constexpr int64_t kLongestPeriod = 32 * 1024;

int64_t period_of(const Line& line) {
  const auto [repeats, stride] = line.factors().front();
  return stride == 0 ? line.size() / repeats : line.size();
}

}  // namespace

Epilogue::Epilogue(const Region& region, const TileCode& code, const Sizes& sizes)
    : first_load_(region.first_load_input()) {
  for (const Access& access : region.loads) loads_.push_back({Line(access.view.axes, sizes), access.is_constant});
  for (const Access& access : region.stores) stores_.emplace_back(access.view.axes, sizes);
  for (const auto& [input, value] : code.inputs) {
    if (!is_load(input)) continue;
    Load& load = loads_[input - first_load_];
    load.period = period_of(load.line);
    const bool is_read_again = load.is_constant || load.period < load.line.size();
    if (is_read_again && load.period > 0 && load.period <= kLongestPeriod) {
      load.table = Tensor::allocate(value.dtype, {std::min(load.period + kTile, load.line.size())});
    }
  }
}

void Epilogue::prepare(const Memory& memory) {
  for (std::size_t i = 0; i < loads_.size(); ++i) {
    Load& load = loads_[i];
    if (load.table.data == nullptr || load.is_table_current) continue;
    read(memory.load(i), load.line, 0, load.table.count(), {load.table.data, load.table.dtype});
    load.is_table_current = load.is_constant;
  }
}

void* Epilogue::load(int index, const Memory& memory, int64_t first, int64_t count, Pointer room) const {
  const Load& load = loads_[index];
  if (load.table.data == nullptr) return read_or_borrow(memory.load(index), load.line, first, count, room);
  return (Pointer{load.table.data, load.table.dtype} + first % load.period).address;
}

}  // namespace fusible::cpu
