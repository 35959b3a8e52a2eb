// A task takes a group of sequences through all their steps in one direction, so tasks never wait for each other.
#include <numeric>
#include <tuple>
#include <utility>

#include "cpu/interpreter.h"
#include "cpu/launch.h"
#include "cpu/threads.h"
#include "cpu/weights.h"

namespace fusible::cpu {
namespace {

using ops::Recurrence;

// Larger groups push the weights out of the second-level cache.
constexpr int64_t kMostGroupRows = 48;
// Weights above this many floats come from a shared cache or from memory in every step. It then takes this many rows
// to hide reading them, and threads that are left over split the columns instead.
constexpr int64_t kCachedWeights = 256 * 1024;
constexpr int64_t kLeastStreamingRows = 16;
// A multiple of every panel width.
constexpr int64_t kSplitColumns = 128;

struct Cell {
  TileCode states;
  // The second product's operand, if there is one.
  TileCode operand{};
};

struct Prepared {
  explicit Prepared(Region source) : region(std::move(source)), anchor(*region.as<anchor::Recurrence>()) {
    std::vector<int> states(anchor.op.states);
    std::iota(states.begin(), states.end(), 0);
    for (const Program& program : anchor.op.cells) {
      Cell& cell = cells.emplace_back(Cell{lower(program.keep_outputs(states))});
      const int last = static_cast<int>(program.outputs().size()) - 1;
      if (anchor.op.product_gates.size() > 1) cell.operand = lower(program.keep_outputs({&last, 1}));
    }
  }

  Region region;
  const anchor::Recurrence& anchor;
  std::vector<Cell> cells;
  WeightsStore store;
};

// A tensor as planes of [B, H] elements. Its other axes, in row-major order, number the planes.
struct Planes {
  Planes() = default;
  Planes(const Access& access, std::size_t batch_axis, std::size_t unit_axis, const Sizes& sizes) {
    if (access.buffer < 0) return;
    std::vector<Axis> others = access.view.axes;
    elements = Line(std::array{std::exchange(others[batch_axis], {}), std::exchange(others[unit_axis], {})}, sizes);
    planes = Line(others, sizes);
  }

  Line planes, elements;
};

// The region's views at known sizes. ops/recurrence.h has their shapes.
struct Problem {
  Problem(const Prepared& prepared, const Sizes& sizes) {
    const Region& region = prepared.region;
    const Shape shape = evaluate(region.operands[Recurrence::kStepInputs].view.shape(), sizes);
    std::tie(steps, batch, directions, hidden, input_count) =
        std::tie(shape[0], shape[1], shape[2], shape[3], shape[4]);
    step_inputs = Planes(region.operands[Recurrence::kStepInputs], 1, 3, sizes);
    const std::span<const Axis> parameter_axes = region.operands[Recurrence::kParameters].view.axes;
    parameters.planes = Line(parameter_axes.first(2), sizes);
    parameters.elements = Line(parameter_axes[2], sizes);
    parameter_count = size_of(parameter_axes[1]).evaluate(sizes);
    outputs = Planes(region.stores[0], 1, 3, sizes);
    for (int64_t i = 0; i < prepared.anchor.op.states; ++i) {
      initial_states.emplace_back(region.operands[Recurrence::kFirstState + i], 1, 2, sizes);
      final_states.emplace_back(region.stores[1 + i], 1, 2, sizes);
    }
    if (prepared.anchor.has_lengths) lengths = Line(region.operands.back().view.axes, sizes);
  }

  int64_t steps = 0, batch = 0, directions = 0, hidden = 0, input_count = 0, parameter_count = 0;
  Planes step_inputs, parameters, outputs;
  std::vector<Planes> initial_states, final_states;
  Line lengths;
};

struct Group {
  int64_t direction, first_row;
  std::span<const int64_t> lengths;
  // How many threads share each of its products.
  int threads;
};

// Dense float32 arrays of one size.
class Arrays {
 public:
  Arrays(int64_t count, int64_t size) : memory_(Tensor::allocate(DType::kF32, {count, round_up(size, 16)})) {}
  float* operator[](int64_t i) const { return memory_.as<float>() + i * memory_.shape[1]; }

 private:
  Tensor memory_;
};

class GroupRun {
 public:
  GroupRun(const Prepared& prepared, const Problem& problem, const Weights& weights, const Memory& memory, Group group)
      : op_(prepared.anchor.op),
        problem_(problem),
        weights_(weights),
        memory_(memory),
        group_(group),
        state_cell_(prepared.cells[group.direction].states),
        operand_cell_(prepared.cells[group.direction].operand) {}

  void run() {
    load();
    const int64_t longest = std::ranges::max(group_.lengths);
    for (int64_t i = 0; i < problem_.steps; ++i) {
      const int64_t time = op_.reversed[group_.direction] != 0 ? problem_.steps - 1 - i : i;
      if (time < longest) step(time);
      store(memory_.store(0), problem_.outputs, time * problem_.directions + group_.direction, states_[0], time);
    }
    for (int64_t i = 0; i < op_.states; ++i) {
      store(memory_.store(1 + i), problem_.final_states[i], group_.direction, states_[i], 0);
    }
  }

 private:
  void load() {
    for (int64_t i = 0; i < op_.states; ++i) {
      const auto& [planes, elements] = problem_.initial_states[i];
      read(memory_.operand(Recurrence::kFirstState + i) + planes.offset_of(group_.direction), elements, first_, size_,
           {states_[i]});
    }
    const auto& [planes, elements] = problem_.parameters;
    for (int64_t i = 0; i < problem_.parameter_count; ++i) {
      const int64_t offset = planes.offset_of(group_.direction * problem_.parameter_count + i);
      read(memory_.operand(Recurrence::kParameters) + offset, elements, 0, hidden_, {parameters_[i]});
      for (int64_t unit = 0; unit < kTile; ++unit) parameters_[i][hidden_ + unit] = parameters_[i][unit];
    }
    std::fill_n(zeros_[0], hidden_, 0.0F);
  }

  void step(int64_t time) {
    multiply(states_[0], 0, op_.product_gates[0]);
    if (op_.product_gates.size() > 1) {
      evaluate(operand_cell_, time, 1);
      multiply(next_[0], op_.product_gates[0], op_.product_gates[1]);
    }
    evaluate(state_cell_, time, op_.states);
    for (int64_t row = 0; row < rows_; ++row) {
      if (time < group_.lengths[row]) continue;
      for (int64_t i = 0; i < op_.states; ++i)
        std::copy_n(states_[i] + row * hidden_, hidden_, next_[i] + row * hidden_);
    }
    std::swap(states_, next_);
  }

  void multiply(const float* operand, int64_t first_gate, int64_t gates) const {
    const int64_t parts = ceil_div(hidden_, kSplitColumns);
    share_tasks(gates * parts, group_.threads, [&](Tasks& tasks) {
      while (const auto task = tasks.next()) {
        const int64_t gate = first_gate + *task / parts;
        const int64_t column = *task % parts * kSplitColumns;
        weights_.multiply(operand, rows_, group_.direction * gates_ + gate, column,
                          std::min(kSplitColumns, hidden_ - column), sums_[gate] + column, hidden_);
      }
    });
  }

  // Into `next_`.
  void evaluate(Interpreter& cell, int64_t time, int64_t outputs) const {
    for (int64_t first = 0; first < size_; first += kTile) {
      const int64_t count = std::min(kTile, size_ - first);
      cell.run(count, [&](int input, Pointer room) { return fetch(input, time, first, count, room); });
      for (int64_t i = 0; i < outputs; ++i) {
        std::copy_n(static_cast<const float*>(cell.output(i).address), count, next_[i] + first);
      }
    }
  }

  void* fetch(int64_t input, int64_t time, int64_t first, int64_t count, Pointer room) const {
    if (input < problem_.input_count) {
      const auto& [planes, elements] = problem_.step_inputs;
      const int64_t plane = (time * problem_.directions + group_.direction) * problem_.input_count + input;
      return read_or_borrow(memory_.operand(Recurrence::kStepInputs) + planes.offset_of(plane), elements,
                            first_ + first, count, room);
    }
    const int64_t parameter = input - problem_.input_count;
    if (parameter < problem_.parameter_count) return parameters_[parameter] + first % hidden_;
    const int64_t state = parameter - problem_.parameter_count;
    return (state < op_.states ? states_[state] : sums_[state - op_.states]) + first;
  }

  // Rows that have ended by `time` get zeros.
  void store(Pointer to, const Planes& view, int64_t plane, float* values, int64_t time) const {
    if (to.address == nullptr) return;
    to = to + view.planes.offset_of(plane);
    if (time < shortest_) return write(to, view.elements, first_, size_, {values});
    for (int64_t row = 0; row < rows_; ++row) {
      float* from = time < group_.lengths[row] ? values + row * hidden_ : zeros_[0];
      write(to, view.elements, first_ + row * hidden_, hidden_, {from});
    }
  }

  const Recurrence& op_;
  const Problem& problem_;
  const Weights& weights_;
  const Memory& memory_;
  Group group_;
  Interpreter state_cell_, operand_cell_;
  int64_t hidden_ = problem_.hidden;
  int64_t gates_ = op_.gates();
  int64_t rows_ = std::ssize(group_.lengths);
  int64_t shortest_ = std::ranges::min(group_.lengths);
  // The group's elements within a plane.
  int64_t first_ = group_.first_row * hidden_;
  int64_t size_ = rows_ * hidden_;
  Arrays states_{op_.states, size_}, next_{op_.states, size_}, sums_{gates_, size_}, zeros_{1, hidden_};
  // Each repeats, so that a tile may start at any unit.
  Arrays parameters_{problem_.parameter_count, hidden_ + kTile};
};

WeightsView view_of(const Access& weights, const Sizes& sizes) {
  const std::span<const Axis> axes = weights.view.axes;
  return {{axes.first(2), sizes}, {axes[2], sizes}, {axes[3], sizes}};
}

class RecurrenceLaunch final : public HostLaunch {
 public:
  RecurrenceLaunch(const std::shared_ptr<Prepared>& prepared, const Sizes& sizes)
      : prepared_(prepared),
        problem_(*prepared, sizes),
        weights_(view_of(prepared->region.operands[Recurrence::kWeights], sizes),
                 prepared->region.operands[Recurrence::kWeights].is_constant ? &prepared->store : nullptr),
        lengths_(problem_.batch, problem_.steps) {}

  std::size_t scratch_bytes() const override { return weights_.scratch_bytes(); }

  Outcome run(const Addresses& addresses) override {
    const Memory memory(prepared_->region, addresses);
    const Outcome outcome = prepared_->anchor.has_lengths ? read_lengths(memory) : Outcome::kDone;
    if (problem_.batch > 0 && problem_.directions > 0 && problem_.hidden > 0) {
      weights_.prepare(memory.operand(Recurrence::kWeights), memory.scratch());
      run_groups(memory);
    }
    return outcome;
  }

 private:
  Outcome read_lengths(const Memory& memory) {
    read(memory.operand(prepared_->anchor.op.lengths_index()), problem_.lengths, 0, problem_.batch,
         {lengths_.data(), DType::kI64});
    Outcome outcome = Outcome::kDone;
    for (int64_t& length : lengths_) {
      if (length < 0 || length > problem_.steps) outcome = Outcome::kClampedAnIndex;
      length = std::clamp<int64_t>(length, 0, problem_.steps);
    }
    return outcome;
  }

  // For each direction: as few as give every thread the same number.
  int64_t count_groups(int threads, bool streams_weights) const {
    const int64_t per_round = threads / std::gcd<int64_t>(threads, problem_.directions);
    const int64_t wanted = round_up(ceil_div(problem_.batch, kMostGroupRows), per_round);
    return std::min(wanted, ceil_div(problem_.batch, streams_weights ? kLeastStreamingRows : 1));
  }

  void run_groups(const Memory& memory) const {
    const int64_t batch = problem_.batch;
    const int64_t hidden = problem_.hidden;
    const int64_t columns = prepared_->anchor.op.gates() * hidden;
    const double step_cycles = product_cycles(batch, columns, hidden) +
                               static_cast<double>(batch * hidden) * prepared_->cells[0].states.cycles();
    const int threads = threads_for(step_cycles * static_cast<double>(problem_.steps * problem_.directions));
    const int64_t groups = count_groups(threads, columns * hidden > kCachedWeights);
    const int64_t count = groups * problem_.directions;
    const int threads_per_group = std::min(static_cast<int>(threads / count),
                                           threads_for(product_cycles(ceil_div(batch, groups), columns, hidden)));
    share_tasks(count, threads, [&](Tasks& tasks) {
      while (const auto task = tasks.next()) {
        const int64_t first = batch * (*task % groups) / groups;
        const int64_t end = batch * (*task % groups + 1) / groups;
        const Group group{*task / groups, first, std::span(lengths_).subspan(first, end - first), threads_per_group};
        GroupRun(*prepared_, problem_, weights_, memory, group).run();
      }
    });
  }

  std::shared_ptr<Prepared> prepared_;
  Problem problem_;
  Weights weights_;
  std::vector<int64_t> lengths_;
};

}  // namespace

std::shared_ptr<Executable> load_recurrence(const Region& region) {
  return std::make_shared<HostExecutable<Prepared, RecurrenceLaunch>>(region);
}

}  // namespace fusible::cpu
