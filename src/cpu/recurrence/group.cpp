#include "cpu/recurrence/group.h"

#include <numeric>

#include "cpu/gpu_rounding.h"
#include "cpu/threads.h"

namespace fusible::cpu::recurrence {
namespace {

using ops::Recurrence;

// A cache line, and the widest vector.
constexpr int64_t kLineFloats = 16;
// Up to this many rows, a product waits for its weights. It then goes in parts of a multiple of every panel width.
constexpr int64_t kMostUnhiddenRows = 2;
constexpr int64_t kProductColumns = 128;
// Step inputs are often dense only within a row. Shorter rows than this are faster gathered than read one by one.
constexpr int64_t kLeastBorrowedUnits = 64;

// Dense float32 arrays of one size, which start as zeros. Each is padded, so that it can be worked on in whole vectors
// and the arrays do not all fall into the same cache sets.
class Arrays {
 public:
  Arrays(int64_t count, int64_t size)
      : pitch_(round_up(size, kLineFloats) + kLineFloats), memory_(allocate_host(count * pitch_ * sizeof(float))) {
    std::fill_n((*this)[0], count * pitch_, 0.0F);
  }
  float* operator[](int64_t i) const { return static_cast<float*>(memory_.get()) + i * pitch_; }
  int64_t pitch() const { return pitch_; }

 private:
  int64_t pitch_;
  std::shared_ptr<void> memory_;
};

// What a group's slices share. A round is one product of one step, and the cell after it.
struct Shared {
  const Problem& problem;
  std::span<const Weights> weights;
  const Memory& memory;
  const Group& group;
  int64_t rows = std::ssize(group.lengths);
  int64_t shortest = std::ranges::min(group.lengths), longest = std::ranges::max(group.lengths);
  // [rows, H]. A round multiplies one, and fills the other for the next.
  Arrays operands = Arrays(2, checked_multiply(rows, problem.hidden));
};

// Some units of all a group's sequences. Its arrays are [rows, units].
class Slice {
 public:
  Slice(const Shared& shared, int64_t first_unit, int64_t units)
      : shared_(shared), first_unit_(first_unit), units_(units) {
    for (int64_t i = 0; i < op_.states; ++i) {
      const Planes& view = problem_.initial_states[i];
      const Pointer plane = memory_.operand(Recurrence::kFirstState + i) + view.planes.offset_of(direction_);
      for_each_run(0, size_, [&](int64_t done, int64_t place, int64_t size) {
        read(plane, view.elements, plane_start_ + place, size, {states_[i] + done});
      });
    }
    read_by_unit(Recurrence::kParameters, problem_.parameters, problem_.parameter_count, parameters_);
    if (problem_.weight_scales) {
      read_by_unit(problem_.region.operands.size() - 1, *problem_.weight_scales, op_.gates(), weight_scales_);
    }
    publish(states_[0], 0, size_, shared_.operands[0]);
  }

  void run(int64_t round) {
    const int64_t products = std::ssize(op_.product_gates);
    const int64_t step = round / products;
    const int64_t product = round % products;
    const int64_t time = op_.reversed[direction_] != 0 ? problem_.steps - 1 - step : step;
    const bool ends_step = product + 1 == products;
    if (time < shared_.longest) {
      multiply(shared_.operands[turn_], product, time);
      turn_ = 1 - turn_;
      ends_step ? update_states(time) : make_second_operand(time);
    }
    if (ends_step) store(0, problem_.outputs, time * problem_.directions + direction_, states_[0], time);
  }

  void store_final_states() const {
    for (int64_t i = 0; i < op_.states; ++i) {
      store(1 + i, problem_.final_states[i], direction_, states_[i], 0);
    }
  }

 private:
  // Calls `visit(elements before the run, its place in the group's [rows, H], its size)` for each dense run.
  template <class Visit>
  void for_each_run(int64_t first, int64_t count, Visit&& visit) const {
    places_.for_each_run(first, count,
                         [&](int64_t done, int64_t place, int64_t size) { visit(done, first_unit_ + place, size); });
  }

  void read_by_unit(std::size_t operand, const Planes& view, int64_t count, const Arrays& to) const {
    for (int64_t i = 0; i < count; ++i) {
      read(memory_.operand(operand) + view.planes.offset_of(direction_ * count + i), view.elements, first_unit_, units_,
           {to[i]});
      for (int64_t unit = 0; unit < tile_; ++unit) to[i][units_ + unit] = to[i][unit];
    }
  }

  void multiply(const float* operand, int64_t product, int64_t time) const {
    const int64_t gates = op_.product_gates[product];
    const int64_t columns = units_ * gates;
    const auto multiply_columns = [&](int64_t first, int64_t count, Hint upcoming) {
      shared_.weights[product].multiply(operand, shared_.rows, direction_, first_unit_ * gates + first, count,
                                        sums_[product] + first, columns, upcoming);
    };
    if (shared_.rows > kMostUnhiddenRows) {
      const int64_t ways = problem_.input_count;
      return multiply_columns(0, columns,
                              hint_at(step_inputs_at(time), problem_.step_inputs.elements,
                                      (plane_start_ + first_unit_) * ways, problem_.hidden * ways));
    }
    // Going backwards in every other step starts with the weights that are still in the cache.
    const int64_t parts = ceil_div(columns, kProductColumns);
    for (int64_t i = 0; i < parts; ++i) {
      const int64_t first = (time % 2 == 1 ? parts - 1 - i : i) * kProductColumns;
      multiply_columns(first, std::min(kProductColumns, columns - first), {});
    }
  }

  Pointer step_inputs_at(int64_t time) const {
    return memory_.operand(Recurrence::kStepInputs) +
           problem_.step_inputs.planes.offset_of(time * problem_.directions + direction_);
  }

  void make_second_operand(int64_t time) {
    for (int64_t first = 0; first < size_; first += kTile) {
      const int64_t count = std::min(kTile, size_ - first);
      evaluate(operand_cell_, 1, time, first, count);
      publish(static_cast<const float*>(operand_cell_.output(0).address), first, count, shared_.operands[turn_]);
    }
  }

  void update_states(int64_t time) {
    for (int64_t first = 0; first < size_; first += kTile) {
      const int64_t count = std::min(kTile, size_ - first);
      for (int64_t i = 0; i < op_.states; ++i) state_cell_.aim(i, next_[i] + first);
      evaluate(state_cell_, std::ssize(op_.product_gates), time, first, count);
      for (int64_t i = 0; i < op_.states; ++i) {
        const auto* state = static_cast<const float*>(state_cell_.output(i).address);
        if (state != next_[i] + first) std::copy_n(state, count, next_[i] + first);
      }
    }
    for (int64_t row = 0; time >= shared_.shortest && row < shared_.rows; ++row) {
      if (time < shared_.group.lengths[row]) continue;
      for (int64_t i = 0; i < op_.states; ++i) std::copy_n(states_[i] + row * units_, units_, next_[i] + row * units_);
    }
    std::swap(states_, next_);
    publish(states_[0], 0, size_, shared_.operands[turn_]);
  }

  void publish(const float* values, int64_t first, int64_t count, float* operand) const {
    for_each_run(first, count, [&](int64_t done, int64_t place, int64_t size) {
      std::copy_n(values + done, size, operand + place);
      round_significands({operand + place, operand + place + size}, problem_.region.as<anchor::Recurrence>()->operand);
    });
  }

  // It runs on into the padding, because a load of a vector that was stored in part has to wait.
  void evaluate(Interpreter& cell, int64_t products, int64_t time, int64_t first, int64_t count) const {
    read_step_inputs(time, first, count);
    const int64_t padded = round_up(count, kLineFloats);
    for (int64_t product = 0, gate = 0; product < products; gate += op_.product_gates[product++]) {
      const int64_t gates = op_.product_gates[product];
      kernels().deinterleave(sums_[product] + first * gates, gates, padded, gate_sums_[gate], gate_sums_.pitch());
      for (int64_t i = gate; problem_.weight_scales && i < gate + gates; ++i) {
        std::transform(gate_sums_[i], gate_sums_[i] + count, weight_scales_[i] + first % units_, gate_sums_[i],
                       std::multiplies());
      }
    }
    cell.run(padded, [&](int64_t input, Pointer /*room*/) {
      if (input < problem_.input_count) return step_inputs_[input];
      const int64_t parameter = input - problem_.input_count;
      if (parameter < problem_.parameter_count) return parameters_[parameter] + first % units_;
      const int64_t state = parameter - problem_.parameter_count;
      return state < op_.states ? states_[state] + first : gate_sums_[state - op_.states];
    });
  }

  void read_step_inputs(int64_t time, int64_t first, int64_t count) const {
    const Planes& view = problem_.step_inputs;
    const int64_t ways = problem_.input_count;
    const Pointer plane = step_inputs_at(time);
    const auto read_run = [&](int64_t done, int64_t place, int64_t size) {
      const void* from =
          read_or_borrow(plane, view.elements, (plane_start_ + place) * ways, size * ways, {interleaved_[0]});
      kernels().deinterleave(static_cast<const float*>(from), ways, size, step_inputs_[0] + done, step_inputs_.pitch());
    };
    if (units_ < kLeastBorrowedUnits) return for_each_run(first, count, read_run);
    for (int64_t done = 0, size = 0; done < count; done += size) {
      size = std::min(count - done, units_ - (first + done) % units_);
      read_run(done, first_unit_ + places_.offset_of(first + done), size);
    }
  }

  // Rows that have ended by `time` get zeros.
  void store(int64_t number, const Planes& view, int64_t plane, float* values, int64_t time) const {
    Pointer to = memory_.store(number);
    if (to.address == nullptr) return;
    to = to + view.planes.offset_of(plane);
    std::vector<float> scaled;
    if (const auto scale = static_cast<float>(problem_.region.stores[number].scale); scale != 1) {
      std::transform(values, values + size_, std::back_inserter(scaled), [&](float value) { return value * scale; });
      values = scaled.data();
    }
    if (time < shared_.shortest) {
      return for_each_run(0, size_, [&](int64_t done, int64_t place, int64_t size) {
        write(to, view.elements, plane_start_ + place, size, {values + done});
      });
    }
    for (int64_t row = 0; row < shared_.rows; ++row) {
      float* from = time < shared_.group.lengths[row] ? values + row * units_ : zeros_[0];
      write(to, view.elements, plane_start_ + row * problem_.hidden + first_unit_, units_, {from});
    }
  }

  const Shared& shared_;
  int64_t first_unit_, units_;
  const Problem& problem_ = shared_.problem;
  const Recurrence& op_ = problem_.op;
  const Memory& memory_ = shared_.memory;
  int64_t direction_ = shared_.group.direction;
  int64_t size_ = shared_.rows * units_, tile_ = std::min(size_, kTile);
  // Where the group starts in a plane of [B, H].
  int64_t plane_start_ = shared_.group.first_row * problem_.hidden;
  Line places_{std::array{Line::Run{shared_.rows, problem_.hidden}, Line::Run{units_, 1}}};
  Interpreter state_cell_{problem_.cells[direction_].states}, operand_cell_{problem_.cells[direction_].operand};
  Arrays states_{op_.states, size_}, next_{op_.states, size_}, zeros_{1, units_};
  // [rows, units, gates] for each product, and a tile of each gate's.
  Arrays sums_{std::ssize(op_.product_gates), round_up(size_, kLineFloats) * std::ranges::max(op_.product_gates)},
      gate_sums_{op_.gates(), tile_};
  // A tile's step inputs, apart and as they were read.
  Arrays step_inputs_{problem_.input_count, tile_}, interleaved_{problem_.input_count, tile_};
  // Each repeats, so that a tile may start at any unit.
  Arrays parameters_{problem_.parameter_count, units_ + tile_},
      weight_scales_{problem_.weight_scales ? op_.gates() : 0, units_ + tile_};
  // Which of the shared operands the next product takes.
  int turn_ = 0;
};

}  // namespace

void run_group(const Problem& problem, std::span<const Weights> weights, const Memory& memory, const Group& group,
               int threads) {
  const Shared shared{problem, weights, memory, group};
  // A slice starts at a panel of each product's weights.
  int64_t common_factor = kernels().panel_width;
  for (const int64_t gates : problem.op.product_gates) common_factor = std::gcd(common_factor, gates);
  const int64_t grain = kernels().panel_width / common_factor;
  const int64_t grains = ceil_div(problem.hidden, grain);
  const int parts = static_cast<int>(std::min<int64_t>(threads, grains));
  std::vector<Slice> slices;
  slices.reserve(parts);
  for (int64_t part = 0; part < parts; ++part) {
    const int64_t first = grains * part / parts * grain;
    slices.emplace_back(shared, first, std::min(grains * (part + 1) / parts * grain, problem.hidden) - first);
  }
  run_rounds(problem.steps * std::ssize(problem.op.product_gates), parts,
             [&](int64_t round, int part) { slices[part].run(round); });
  for (const Slice& slice : slices) slice.store_final_states();
}

}  // namespace fusible::cpu::recurrence
