#pragma once

#include <vector>

#include "cpu/interpreter.h"
#include "cpu/launch.h"

namespace fusible::cpu {

/// A region's loads, program and stores at known sizes. Elements are numbered in the domain's row-major order.
class Epilogue {
 public:
  Epilogue(const Region& region, const Sizes& sizes)
      : first_load_(region.first_load_input()),
        loads_(flatten(region.loads, sizes)),
        stores_(flatten(region.stores, sizes)) {}

  /// Finishes at most a tile. `anchor(Pointer room)` fetches the anchor's elements as in `Interpreter::run`.
  template <class Anchor>
  void run(Interpreter& interpreter, const Memory& memory, int64_t first, int64_t count, Anchor&& anchor) const {
    interpreter.run(count, [&](int input, Pointer room) -> void* {
      const int load = input - first_load_;
      return load < 0 ? anchor(room) : read_or_borrow(memory.load(load), loads_[load], first, count, room);
    });
    for (std::size_t i = 0; i < stores_.size(); ++i) {
      write(memory.store(i), stores_[i], first, count, interpreter.output(i));
    }
  }

 private:
  static std::vector<Line> flatten(std::span<const Access> accesses, const Sizes& sizes) {
    std::vector<Line> lines;
    for (const Access& access : accesses) lines.emplace_back(access.view.axes, sizes);
    return lines;
  }

  int first_load_;
  std::vector<Line> loads_, stores_;
};

}  // namespace fusible::cpu
