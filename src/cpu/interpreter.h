// Runs a program on a tile of elements, one instruction at a time.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "cpu/arithmetic.h"
#include "cpu/strided.h"

namespace fusible::cpu {

/// A program as loops over registers, each of which holds a tile.
struct TileCode {
  struct Value {
    int reg;
    DType dtype;
  };
  struct Input {
    int index;
    Value value;
  };
  struct Constant {
    Tensor element;
    int reg;
  };
  struct Operation {
    Loop loop;
    std::array<int, 3> operands;
    int result;
  };

  /// Only those that the program reads.
  std::vector<Input> inputs;
  std::vector<Constant> constants;
  std::vector<Operation> operations;
  std::vector<Value> outputs;
  int registers = 0;

  /// A rough cost of one element, with its loads and stores.
  double cycles() const { return static_cast<double>(inputs.size() + operations.size() + outputs.size()) / 2; }
};

TileCode lower(const Program& program);

/// One thread's registers.
class Interpreter {
 public:
  explicit Interpreter(const TileCode& code);

  /// Computes at most a tile. `fetch(input number, Pointer room)` returns the address of that input's elements, in the
  /// room's type: the room, which it has filled, or any other.
  template <class Fetch>
  void run(int64_t count, Fetch&& fetch) {
    for (const auto& [index, value] : code_.inputs)
      tiles_[value.reg] = fetch(index, Pointer{room(value.reg), value.dtype});
    compute(count);
  }

  /// Valid until the next run.
  Pointer output(std::size_t i) const { return {tiles_[code_.outputs[i].reg], code_.outputs[i].dtype}; }

 private:
  void* room(int reg) const;
  void compute(int64_t count) const;

  const TileCode& code_;
  std::shared_ptr<void> memory_;
  std::vector<void*> tiles_;
};

}  // namespace fusible::cpu
