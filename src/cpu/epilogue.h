#pragma once

#include <vector>

#include "cpu/interpreter.h"
#include "cpu/launch.h"

namespace fusible::cpu {

/// A region's loads, program and stores at known sizes. Elements are numbered in the domain's row-major order.
class Epilogue {
 public:
  Epilogue(const Region& region, const TileCode& code, const Sizes& sizes);

  /// Call it in each run, before `run`.
  void prepare(const Memory& memory);

  /// Finishes at most a tile. `anchor(Pointer room)` fetches the one input that is not a load, as in
  /// `Interpreter::run`.
  template <class Anchor>
  void run(Interpreter& interpreter, const Memory& memory, int64_t first, int64_t count, Anchor&& anchor) const {
    for (std::size_t i = 0; i < stores_.size(); ++i) {
      interpreter.aim(i, find_dense(memory.store(i), stores_[i], first, count, interpreter.output(i).dtype));
    }
    interpreter.run(count, [&](int input, Pointer room) -> void* {
      return is_load(input) ? load(input - first_load_, memory, first, count, room) : anchor(room);
    });
    for (std::size_t i = 0; i < stores_.size(); ++i) {
      write(memory.store(i), stores_[i], first, count, interpreter.output(i));
    }
  }

  const Line& store_line(std::size_t i) const { return stores_[i]; }

 private:
  struct Load {
    Line line;
    bool is_constant = false;
    /// A small load that repeats, such as a bias, is read once into a table: one period, and a tile more.
    int64_t period = 0;
    Tensor table{};
    bool is_table_current = false;
  };

  bool is_load(int input) const { return input >= first_load_ && input - first_load_ < std::ssize(loads_); }
  void* load(int index, const Memory& memory, int64_t first, int64_t count, Pointer room) const;

  int first_load_;
  std::vector<Load> loads_;
  std::vector<Line> stores_;
};

}  // namespace fusible::cpu
