#include "cpu/taps.h"

#include "cpu/simd/kernels.h"

namespace fusible::cpu {
namespace {

constexpr std::size_t kFewestTaps = 3;
// With fewer, most lanes of a vector would be idle.
constexpr int64_t kFewestColumns = 8;

std::span<const Axis> rows_of(const Access& load) { return std::span(load.view.axes).first(load.view.rank() - 1); }

// The one tap that the instruction is, if any.
Taps read_tap(const Region& region, const Instruction& product) {
  const auto load_of = [&](int side) {
    const Instruction& operand = region.program.instructions()[product.operands[side]];
    const int load = operand.opcode == Opcode::kInput ? operand.input_index() : -1;
    return load >= 0 && region.loads[load].dtype == DType::kF32 ? load : -1;
  };
  for (int side = 0; product.opcode == Opcode::kMultiply && side < 2; ++side) {
    const int value = load_of(side);
    const int weight = load_of(1 - side);
    if (value >= 0 && weight >= 0 && single_stride(region.loads[value].view.axes.back()) == 1 &&
        single_stride(merge_axes(rows_of(region.loads[weight]))) == 0) {
      return {{value}, {weight}};
    }
  }
  return {};
}

Taps join(const Region& region, Taps a, const Taps& b) {
  // A program may add a sum to itself again and again.
  if (a.values.empty() || b.values.empty() || a.values.size() + b.values.size() > region.loads.size() ||
      region.loads[a.values[0]].view.axes != region.loads[b.values[0]].view.axes) {
    return {};
  }
  a.values.insert(a.values.end(), b.values.begin(), b.values.end());
  a.weights.insert(a.weights.end(), b.weights.begin(), b.weights.end());
  return a;
}

}  // namespace

std::optional<Taps> take_taps(Region& region) {
  if (region.as<anchor::None>() == nullptr || region.domain.empty() || !region.domain.back().is_constant() ||
      region.domain.back().value() < kFewestColumns) {
    return std::nullopt;
  }
  std::vector<Taps> sums;
  for (const Instruction& instruction : region.program.instructions()) {
    const std::vector<int>& operands = instruction.operands;
    sums.push_back(instruction.opcode == Opcode::kAdd ? join(region, sums[operands[0]], sums[operands[1]])
                                                      : read_tap(region, instruction));
  }
  const auto longest = std::ranges::max_element(sums, {}, [](const Taps& sum) { return sum.values.size(); });
  if (longest == sums.end() || longest->values.size() < kFewestTaps) return std::nullopt;
  Program rest;
  std::vector<int> moved;
  for (Instruction instruction : region.program.instructions()) {
    for (int& operand : instruction.operands) operand = moved[operand];
    moved.push_back(std::ssize(moved) == longest - sums.begin()
                        ? rest.input(static_cast<int>(region.loads.size()), DType::kF32)
                        : rest.add(std::move(instruction)));
  }
  for (const int output : region.program.outputs()) rest.add_output(moved[output]);
  region.program = rest.pruned();
  return *longest;
}

TapReader::TapReader(const Region& region, const Taps& taps, const Sizes& sizes)
    : region_(region),
      taps_(taps),
      rows_(rows_of(region.loads[taps.values[0]]), sizes),
      columns_(region.domain.back().value()),
      values_(taps.values.size()),
      weights_(Tensor::allocate(DType::kF32, {std::ssize(values_), columns_})) {
  for (const int load : taps.weights) weight_lines_.emplace_back(region.loads[load].view.axes.back(), sizes);
}

void TapReader::prepare(const Memory& memory) {
  for (std::size_t i = 0; i < values_.size() && rows_.size() > 0; ++i) {
    values_[i] = static_cast<const float*>(memory.load(taps_.values[i]).address);
    if (are_weights_current_ && region_.loads[taps_.weights[i]].is_constant) continue;
    cpu::read(memory.load(taps_.weights[i]), weight_lines_[i], 0, columns_, {weights_.as<float>() + i * columns_});
  }
  are_weights_current_ = true;
}

void TapReader::read(int64_t first, int64_t count, float* to) const {
  for (int64_t done = 0; done < count;) {
    // A part of one row, or whole rows.
    const int64_t column = (first + done) % columns_;
    const int64_t width = std::min(columns_ - column, count - done);
    const int64_t rows = width == columns_ ? (count - done) / width : 1;
    rows_.for_each_run((first + done) / columns_, rows, [&](int64_t before, int64_t offset, int64_t size) {
      kernels().sum_taps({values_.data(), std::ssize(values_), offset + column, rows_.inner_stride(),
                          weights_.as<float>() + column, columns_, size, width, to + done + before * width});
    });
    done += rows * width;
  }
}

}  // namespace fusible::cpu
