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
    bool is_computed = false;
  };
  struct Input {
    int index;
    Value value;
  };
  struct Constant {
    /// All interpreters share it.
    Tensor tile;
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
      tiles_[value.reg] = fetch(index, Pointer{rooms_[value.reg], value.dtype});
    compute(count);
  }

  /// Asks for an output to be computed at `address`, or in the interpreter's own memory if that is null. It saves a
  /// copy, but `output` has the last word: a constant, and an input that is fetched elsewhere, stay where they are.
  void aim(std::size_t output, void* address) {
    const TileCode::Value& value = code_.outputs[output];
    (value.is_computed ? tiles_ : rooms_)[value.reg] = address != nullptr ? address : room(value.reg);
  }

  /// Valid until the next run.
  Pointer output(std::size_t i) const { return {tiles_[code_.outputs[i].reg], code_.outputs[i].dtype}; }

 private:
  // A cache line more than a tile, so that registers do not all fall into the same cache sets.
  static constexpr std::size_t kRegisterPitch = kTileBytes + 64;

  void* room(int reg) const { return static_cast<std::byte*>(memory_.get()) + reg * kRegisterPitch; }
  void compute(int64_t count) const;

  const TileCode& code_;
  /// The registers, and then the two lists below.
  std::shared_ptr<void> memory_;
  /// Where the elements of each register are, and where an input is offered room.
  void **tiles_, **rooms_;
};

}  // namespace fusible::cpu
