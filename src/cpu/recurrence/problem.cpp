#include "cpu/recurrence/problem.h"

#include <numeric>
#include <tuple>
#include <utility>

namespace fusible::cpu::recurrence {
namespace {

using ops::Recurrence;

// The other axes number the planes.
Planes planes_of(const Access& access, std::initializer_list<int> element_axes, const Sizes& sizes) {
  std::vector<Axis> others = access.view.axes;
  std::vector<Axis> elements;
  for (const int axis : element_axes) elements.push_back(std::exchange(others[axis], {}));
  return {Line(others, sizes), Line(elements, sizes)};
}

}  // namespace

Prepared::Prepared(Region source) : region(std::move(source)), anchor(*region.as<anchor::Recurrence>()) {
  std::vector<int> states(anchor.op.states);
  std::iota(states.begin(), states.end(), 0);
  for (const Program& program : anchor.op.cells) {
    Cell& cell = cells.emplace_back(Cell{lower(program.keep_outputs(states))});
    const int last = static_cast<int>(program.outputs().size()) - 1;
    if (anchor.op.product_gates.size() > 1) cell.operand = lower(program.keep_outputs({&last, 1}));
  }
}

Problem::Problem(const Prepared& prepared, const Sizes& sizes)
    : region(prepared.region), op(prepared.anchor.op), cells(prepared.cells) {
  const Shape shape = evaluate(region.operands[Recurrence::kStepInputs].view.shape(), sizes);
  std::tie(steps, batch, directions, hidden, input_count) = std::tie(shape[0], shape[1], shape[2], shape[3], shape[4]);
  parameter_count = region.operands[Recurrence::kParameters].view.shape()[1].evaluate(sizes);
  step_inputs = planes_of(region.operands[Recurrence::kStepInputs], {1, 3, 4}, sizes);
  outputs = planes_of(region.stores[0], {1, 3}, sizes);
  parameters = planes_of(region.operands[Recurrence::kParameters], {2}, sizes);
  for (int64_t i = 0; i < op.states; ++i) {
    initial_states.push_back(planes_of(region.operands[Recurrence::kFirstState + i], {1, 2}, sizes));
    final_states.push_back(planes_of(region.stores[1 + i], {1, 2}, sizes));
  }
  if (prepared.anchor.has_lengths) lengths = Line(region.operands[op.lengths_index()].view.axes, sizes);
  if (prepared.anchor.state_scale != 1) weight_scales = planes_of(region.operands.back(), {2}, sizes);
}

}  // namespace fusible::cpu::recurrence
