#include "passes/precision.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "passes/ranges.h"

namespace fusible {
namespace {

constexpr int kAlignment = 16;

// The power of two that brings `bound` to at most 2^15, just under fp16's largest number.
double fp16_scale(double bound) {
  constexpr int kLargestExponent = 100;  // Leaves float32 room for the other operand's scale.
  return std::exp2(std::min<double>(15 - std::ceil(std::log2(bound)), kLargestExponent));
}

Operand own_operand(DType dtype) {
  if (dtype == DType::kF16) return Operand::kFp16;
  return dtype == DType::kBF16 ? Operand::kBf16 : Operand::kFp32;
}

// Whether tensor cores' loads can read [batch, rows, K] as it lies.
bool has_aligned_rows(const View& view, DType dtype) {
  const auto aligned = [&](const std::optional<Dim>& distance) {
    return distance && distance->never_negative() && distance->known_divisor() * size_of(dtype) % kAlignment == 0;
  };
  const Axis& k = view.axes[2];
  return (k.empty() || single_stride(k) == 1) && aligned(view.offset) && aligned(single_stride(view.axes[0])) &&
         aligned(single_stride(view.axes[1]));
}

// Multiplies the sums by `factor` and by the region's last `scales` loads before its program sees them.
void unscale_sums(Region& region, double factor, int scales) {
  Program program;
  std::vector<int> arguments{program.input(0, DType::kF32)};
  for (const Access& load : region.loads) {
    arguments.push_back(program.input(static_cast<int>(arguments.size()), load.dtype));
  }
  // The scales meet first: one alone could take a sum out of float32's range.
  int scale = arguments.back();
  if (scales == 2) scale = program.apply(Opcode::kMultiply, {scale, arguments[arguments.size() - 2]});
  if (factor != 1) scale = program.apply(Opcode::kMultiply, {scale, program.constant(factor, DType::kF32)});
  arguments[0] = program.apply(Opcode::kMultiply, {arguments[0], scale});
  for (const int result : program.inline_call(region.program, arguments)) program.add_output(result);
  region.program = std::move(program);
}

class OperandPreparer {
 public:
  OperandPreparer(FusedModel& model, Precision precision) : model_(model), precision_(precision) {}

  void run() && {
    if (precision_ != Precision::kStrict) narrow_bounded_buffers();
    for (Region& region : std::exchange(model_.regions, {})) {
      if (auto* product = std::get_if<anchor::Product>(&region.anchor)) prepare(region, *product);
      if (auto* recurrence = std::get_if<anchor::Recurrence>(&region.anchor)) prepare(region, *recurrence);
      model_.regions.push_back(std::move(region));
    }
  }

 private:
  // A bounded float32 tensor that only products read is stored as they read it.
  void narrow_bounded_buffers() {
    std::vector<double> bounds(model_.buffers.size());
    for (const Region& region : model_.regions) {
      for (const Access* read : region.reads()) {
        const bool suits = region.as<anchor::Product>() != nullptr && read == region.operands.data() &&
                           has_aligned_rows(read->view, DType::kF16);
        bounds[read->buffer] = std::max(bounds[read->buffer], suits ? read->bound : Interval{}.high);
      }
    }
    const auto narrows = [&](const Access& access) {
      return access.buffer >= 0 && access.dtype == DType::kF32 && bounds[access.buffer] > 0 &&
             bounds[access.buffer] <= kLargestUsefulBound &&
             model_.buffers[access.buffer].role == Buffer::Role::kTemporary;
    };
    for (Region& region : model_.regions) {
      for (auto* accesses : {&region.operands, &region.stores}) {
        for (Access& access : *accesses) {
          if (!narrows(access)) continue;
          access.dtype = model_.buffers[access.buffer].dtype = DType::kF16;
          access.scale = fp16_scale(bounds[access.buffer]);
        }
      }
    }
  }

  // Repacks `operand`, whose last axis is K. Returns the inverse scale of each row, if `scaled`.
  std::optional<Access> pack(const Region& user, Access& operand, Operand type, bool scaled) {
    Dims shape = operand.view.shape();
    const Buffer::Role role =
        operand.is_constant && operand.view.is_static() ? Buffer::Role::kDerived : Buffer::Role::kTemporary;
    const Access packed = model_.allocate(role, storage_of(type), shape, aligned_pitch(shape.back()));
    const auto as_rows = [](const Access& access) {
      const std::span<const Axis> axes = access.view.axes;
      return access.through({{merge_axes(axes.first(axes.size() - 1)), axes.back()}, access.view.offset});
    };
    Region region{.anchor = anchor::PackRows{type}, .operands = {as_rows(operand)}, .stores = {as_rows(packed)}};
    region.domain = region.stores[0].view.shape();
    region.sources = user.sources;
    region.notes = {scaled ? "the operand has no proved range, so each row gets a scale that fits it to fp16"
                           : "tensor cores read contiguous rows that start on 16 bytes"};
    std::optional<Access> scales;
    if (scaled) {
      shape.pop_back();
      scales = model_.allocate(role, DType::kF32, shape);
      region.stores.push_back(scales->through(View::dense({product(shape)})));
    }
    model_.regions.push_back(std::move(region));
    operand = packed;
    return scales;
  }

  void prepare(Region& region, anchor::Product& product) {
    const DType dtype = region.operands[1].dtype;
    const bool rounds = dtype == DType::kF32 && precision_ != Precision::kStrict;
    product.operand = rounds ? Operand::kFp16 : own_operand(dtype);
    int scale_count = 0;
    for (int side = 0; side < 2; ++side) {
      Access& operand = region.operands[side];
      if (operand.dtype == storage_of(product.operand) && has_aligned_rows(operand.view, operand.dtype)) continue;
      auto scales = pack(region, operand, product.operand, rounds);
      if (!scales) continue;
      const int repeated_axis = 2 - side;
      scales->view.axes.insert(scales->view.axes.begin() + repeated_axis,
                               View::repeated(region.domain).axes[repeated_axis]);
      region.loads.push_back(*scales);
      ++scale_count;
    }
    if (rounds) unscale_sums(region, 1 / region.operands[0].scale, scale_count);
  }

  void prepare(Region& region, anchor::Recurrence& recurrence) {
    using ops::Recurrence;
    const DType dtype = region.operands[Recurrence::kWeights].dtype;
    recurrence.operand = own_operand(dtype);
    if (dtype == DType::kF32 && precision_ != Precision::kStrict) {
      const Dim first_state = region.operands[Recurrence::kStepInputs].view.shape().back() +
                              region.operands[Recurrence::kParameters].view.shape()[1];
      if (const auto bound = bound_states(recurrence.op, first_state.value())) {
        recurrence.operand = Operand::kFp16;
        recurrence.state_scale = fp16_scale(bound->steady);
        recurrence.scales_initial_state = region.operands[Recurrence::kFirstState].bound > bound->steady;
        recurrence.initial_state_lingers = recurrence.scales_initial_state && bound->initial_state_lingers;
      } else {
        recurrence.operand = precision_ == Precision::kFast ? Operand::kBf16 : Operand::kTf32;
        region.notes.emplace_back("the cell does not bound its state, so it cannot run in fp16");
      }
    }
    const bool scaled = dtype == DType::kF32 && recurrence.operand == Operand::kFp16;
    if (const auto scales = pack(region, region.operands[Recurrence::kWeights], recurrence.operand, scaled)) {
      region.operands.push_back(*scales);
    }
  }

  FusedModel& model_;
  Precision precision_;
};

}  // namespace

void prepare_operands(FusedModel& model, Precision precision) { OperandPreparer(model, precision).run(); }

}  // namespace fusible
