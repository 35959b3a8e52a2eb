#include "ops/recurrence.h"

#include <algorithm>
#include <array>

#include "ops/map.h"
#include "ops/matmul.h"

namespace fusible::ops {
namespace {

// Bounds the counts of states, gates, step inputs and parameters. Known cells have at most four of each.
constexpr int64_t kMostCellValues = 64;

bool is_small_count(int64_t count) { return 1 <= count && count <= kMostCellValues; }

void require_type(Operands& in, int64_t input, std::string_view what, const TensorType& wanted,
                  std::initializer_list<std::string_view> axes) {
  const TensorType& got = in[input];
  require(got.dtype == wanted.dtype && got.rank() == wanted.rank(), "{} must be {}, not {}", what, wanted.to_string(),
          got.to_string());
  for (int axis = 0; const std::string_view name : axes) {
    in.require_size({got.shape[axis], wanted.shape[axis], false, fmt::format("the {} of {}", name, what)});
    ++axis;
  }
}

Program second_operand_of(const Program& cell) {
  return cell.keep_outputs(std::array{static_cast<int>(cell.outputs().size()) - 1});
}

void check_cell(const Recurrence& op, const Program& cell, int64_t first_sum) {
  const int64_t outputs = op.states + std::ssize(op.product_gates) - 1;
  const bool gives_floats =
      std::ranges::all_of(cell.outputs(), [&](int output) { return cell.dtype_of(output) == DType::kF32; });
  require(std::ssize(cell.outputs()) == outputs && gives_floats, "a cell must give {} float32 values", outputs);
  check_program_inputs(cell, std::vector(first_sum + op.gates(), DType::kF32));
  if (op.product_gates.size() == 1) return;
  in_context("the second product's operand depends on that product", [&] {
    check_program_inputs(second_operand_of(cell), std::vector(first_sum + op.product_gates[0], DType::kF32));
  });
}

// One sequence in one direction.
class Sequence {
 public:
  Sequence(const Recurrence& op, const Evaluation& e, int64_t direction, int64_t row)
      : op_(op), e_(e), direction_(direction), row_(row), states_(op.states) {
    for (int64_t s = 0; s < op.states; ++s) {
      const double* initial = e.inputs[Recurrence::kFirstState + s].as<double>() + state_offset();
      states_[s].assign(initial, initial + units_);
    }
  }

  void run(int64_t length) {
    for (int64_t i = 0; i < length; ++i) step(op_.reversed[direction_] != 0 ? length - 1 - i : i);
    for (int64_t s = 0; length > 0 && s < op_.states; ++s) {
      std::ranges::copy(states_[s], e_.outputs[1 + s].as<double>() + state_offset());
    }
  }

 private:
  /// Each row has a value for every unit.
  using Rows = std::vector<std::vector<double>>;

  int64_t state_offset() const { return (direction_ * batch_ + row_) * units_; }
  int64_t step_offset(int64_t time) const { return ((time * batch_ + row_) * directions_ + direction_) * units_; }

  void step(int64_t time) {
    Rows sums(op_.gates(), std::vector<double>(units_));
    multiply(states_[0], 0, op_.product_gates[0], sums);
    if (op_.product_gates.size() == 2) multiply(run_cell(time, sums).back(), op_.product_gates[0], op_.gates(), sums);
    states_ = run_cell(time, sums);
    states_.resize(op_.states);
    std::ranges::copy(states_[0], e_.outputs[0].as<double>() + step_offset(time));
  }

  void multiply(const std::vector<double>& operand, int64_t first_gate, int64_t end_gate, Rows& sums) const {
    const double* weights = e_.inputs[Recurrence::kWeights].as<double>();
    for (int64_t gate = first_gate; gate < end_gate; ++gate) {
      const double* matrix = weights + (direction_ * op_.gates() + gate) * units_ * units_;
      for (int64_t unit = 0; unit < units_; ++unit) {
        sums[gate][unit] = std::transform_reduce(operand.begin(), operand.end(), matrix + unit * units_, 0.0);
      }
    }
  }

  Rows run_cell(int64_t time, const Rows& sums) const {
    const Program& cell = op_.cells[direction_];
    const Tensor& step_inputs = e_.inputs[Recurrence::kStepInputs];
    const Tensor& parameters = e_.inputs[Recurrence::kParameters];
    const int64_t input_count = step_inputs.shape[4];
    const int64_t parameter_count = parameters.shape[1];
    Rows results(cell.outputs().size());
    std::vector<Scalar> values;
    for (int64_t unit = 0; unit < units_; ++unit) {
      const double* inputs = step_inputs.as<double>() + (step_offset(time) + unit) * input_count;
      values.assign(inputs, inputs + input_count);
      for (int64_t p = 0; p < parameter_count; ++p) {
        values.emplace_back(parameters.as<double>()[(direction_ * parameter_count + p) * units_ + unit]);
      }
      for (const auto& state : states_) values.emplace_back(state[unit]);
      for (const auto& sum : sums) values.emplace_back(sum[unit]);
      for (int k = 0; const Scalar result : evaluate_program(cell, values)) results[k++].push_back(to_double(result));
    }
    return results;
  }

  const Recurrence& op_;
  const Evaluation& e_;
  int64_t direction_, row_;
  int64_t batch_ = e_.outputs[0].shape[1], directions_ = e_.outputs[0].shape[2], units_ = e_.outputs[0].shape[3];
  Rows states_;
};

}  // namespace

std::vector<TensorType> Recurrence::infer(Operands& in) const {
  require(is_small_count(states), "cannot have {} states", states);
  require(
      (product_gates.size() == 1 || product_gates.size() == 2) && std::ranges::all_of(product_gates, is_small_count),
      "cannot have products of {} gates", to_string(product_gates));
  require(!cells.empty() && cells.size() == reversed.size() &&
              std::ranges::all_of(reversed, [](int64_t flag) { return flag == 0 || flag == 1; }),
          "needs a cell, and a flag of 0 or 1, for each direction");
  const bool has_lengths = in.count() > lengths_index();
  in.require_count(lengths_index() + (has_lengths ? 1 : 0));

  const TensorType& steps = in[kStepInputs];
  const int64_t directions = std::ssize(cells);
  require(steps.dtype == DType::kF32 && steps.rank() == 5 && steps.shape[2] == directions &&
              is_static(std::span(steps.shape).subspan(2)) && is_small_count(steps.shape[4].value()),
          "the step inputs must be f32[T, B, {}, H, I] with a static H and I, not {}", directions, steps.to_string());
  const Dim& batch = steps.shape[1];
  const Dim& units = steps.shape[3];
  require(units != 0, "the hidden size cannot be 0");
  const DType dtype = in[kWeights].dtype;
  check_product_dtype(dtype);
  const TensorType weights{dtype, {directions, gates(), units, units}};
  require(in[kWeights] == weights, "the weights must be {}, not {}", weights.to_string(), in[kWeights].to_string());
  const TensorType& parameters = in[kParameters];
  const Dim parameter_count = parameters.rank() == 3 ? min(parameters.shape[1], kMostCellValues) : 0;
  require(parameter_count.is_constant() && parameters == TensorType{DType::kF32, {directions, parameter_count, units}},
          "the parameters must be f32[{}, P, {}], not {}", directions, units.value(), parameters.to_string());

  const TensorType state{dtype, {directions, batch, units}};
  for (int64_t s = 0; s < states; ++s) {
    require_type(in, kFirstState + s, "the initial state", state, {"direction count", "batch size", "hidden size"});
  }
  if (has_lengths) require_type(in, lengths_index(), "the sequence lengths", {DType::kI32, {batch}}, {"batch size"});
  for (const Program& cell : cells) check_cell(*this, cell, steps.shape[4].value() + parameter_count.value() + states);

  std::vector<TensorType> types(1 + states, state);
  types[0].shape = {steps.shape[0], batch, directions, units};
  return types;
}

void Recurrence::evaluate(const Evaluation& e) const {
  for (const Tensor& output : e.outputs) std::fill_n(output.as<double>(), output.count(), 0.0);
  const int64_t steps = e.outputs[0].shape[0];
  const bool has_lengths = std::ssize(e.inputs) > lengths_index();
  for (int64_t row = 0; row < e.outputs[0].shape[1]; ++row) {
    const int64_t length = has_lengths ? std::get<int64_t>(read_element(e.inputs[lengths_index()], row)) : steps;
    require(0 <= length && length <= steps, "sequence length {} is out of range for {} steps", length, steps);
    for (int64_t direction = 0; direction < std::ssize(cells); ++direction) {
      Sequence(*this, e, direction, row).run(length);
    }
  }
}

}  // namespace fusible::ops
