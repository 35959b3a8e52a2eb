#include "passes/precision.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "passes/placement.h"
#include "passes/ranges.h"
#include "passes/simplify.h"
#include "passes/window_reads.h"

namespace fusible {
namespace {

constexpr int kAlignment = 16;

// The power of two that brings `bound` to at most 2^15, just under fp16's largest number.
double fp16_scale(double bound) {
  constexpr int kLargestExponent = 100;  // Leaves float32 room for the other operand's scale.
  return std::exp2(std::min<double>(15 - std::ceil(std::log2(bound)), kLargestExponent));
}

Operand own_operand(DType dtype) {
  if (dtype == DType::kE4M3) return Operand::kFp8;
  if (dtype == DType::kI8) return Operand::kInt8;
  if (dtype == DType::kF16) return Operand::kFp16;
  return dtype == DType::kBF16 ? Operand::kBf16 : Operand::kFp32;
}

// Whether tensor cores' loads can read [..., rows, K] as it lies. Only attention's heads may have several factors.
bool has_aligned_rows(const View& view, DType dtype) {
  const auto aligned = [&](const Dim& distance) {
    return distance.never_negative() && distance.known_divisor() * size_of(dtype) % kAlignment == 0;
  };
  const Axis& k = view.axes.back();
  bool suits = (k.empty() || single_stride(k) == 1) && aligned(view.offset);
  for (int axis = 0; axis + 1 < view.rank(); ++axis) {
    const Axis& factors = view.axes[axis];
    suits = suits && (factors.size() <= 1 || (view.rank() == 4 && axis < 2)) &&
            std::ranges::all_of(factors, aligned, &Factor::stride);
  }
  return suits;
}

bool can_read_as(const Region& region, std::size_t operand, DType dtype) {
  const Access& access = region.operands[operand];
  return operand == 0 && region.image ? has_aligned_places(*region.image, access, dtype)
                                      : has_aligned_rows(access.view, dtype);
}

// For rows of float32 with no proved range. TF32 has half the rate of fp16, but needs no pass that scales them. That
// pass takes longer than a narrow product, and a shallow one waits for its stores anyway.
bool is_faster_in_tf32(const Region& product) {
  constexpr int64_t kNarrow = 512, kShallow = 256;
  const Access& weights = product.operands[1];
  if (product.operands[0].dtype != DType::kF32 || !can_read_as(product, 0, DType::kF32)) return false;
  if (product.image) return true;
  const Dims shape = weights.view.shape();
  return weights.is_constant && is_static(shape) && (shape[1].value() <= kNarrow || shape[2].value() <= kShallow);
}

bool is_useful(double bound) { return bound > 0 && bound <= kLargestUsefulBound; }

// How many of its first operands the region reads in fp16 under a fixed scale, if they are stored that way.
std::size_t count_bounded_operands(const Region& region) {
  const std::size_t count = region.as<anchor::Attention>() != nullptr ? anchor::Attention::kFirstScoreLoad
                            : region.as<anchor::Product>() != nullptr ? 1
                                                                      : 0;
  return std::ranges::all_of(std::span(region.operands).first(count), is_useful, &Access::bound) ? count : 0;
}

// Multiplies input 0, a float32, by `factor` before the program sees it.
void scale_input(Program& program, double factor) {
  if (factor == 1) return;
  Program scaled;
  std::vector<int> arguments(1);
  for (const Instruction& instruction : program.instructions()) {
    if (instruction.opcode != Opcode::kInput) continue;
    const int index = instruction.input_index();
    arguments.resize(std::max<std::size_t>(arguments.size(), index + 1));
    arguments[index] = scaled.input(index, instruction.dtype);
    if (index == 0)
      arguments[0] = scaled.apply(Opcode::kMultiply, {arguments[0], scaled.constant(factor, DType::kF32)});
  }
  for (const int output : scaled.inline_call(program, arguments)) scaled.add_output(output);
  program = std::move(scaled);
}

class OperandPreparer {
 public:
  OperandPreparer(FusedModel& model, Precision precision) : model_(model), precision_(precision) {}

  void run() && {
    if (precision_ != Precision::kStrict) narrow_bounded_buffers();
    for (Region& region : std::exchange(model_.regions, {})) {
      if (auto* product = std::get_if<anchor::Product>(&region.anchor)) prepare(region, *product);
      if (auto* attention = std::get_if<anchor::Attention>(&region.anchor)) prepare(region, *attention);
      if (auto* recurrence = std::get_if<anchor::Recurrence>(&region.anchor)) prepare(region, *recurrence);
      model_.regions.push_back(std::move(region));
    }
  }

 private:
  // A bounded float32 tensor that only products read is stored as they read it. A norm's result that something else
  // reads too, such as a residual, is stored both ways.
  void narrow_bounded_buffers() {
    struct Uses {
      double bound = 0;
      std::vector<Access*> bounded_reads;
      std::vector<std::pair<Region*, std::size_t>> stores;
      bool has_other_reads = false;
    };
    std::vector<Uses> uses(model_.buffers.size());
    for (Region& region : model_.regions) {
      const std::size_t bounded = count_bounded_operands(region);
      for (std::size_t i = 0; const Access* read : region.reads()) {
        Uses& use = uses[read->buffer];
        if (i < bounded && can_read_as(region, i, DType::kF16)) {
          use.bound = std::max(use.bound, read->bound);
          use.bounded_reads.push_back(&region.operands[i]);
        } else {
          use.has_other_reads = true;
        }
        ++i;
      }
      for (std::size_t i = 0; i < region.stores.size(); ++i) {
        if (region.stores[i].buffer >= 0) uses[region.stores[i].buffer].stores.emplace_back(&region, i);
      }
    }
    for (int number = 0; number < std::ssize(uses); ++number) {
      const Uses& use = uses[number];
      const Buffer buffer = model_.buffers[number];
      if (use.bounded_reads.empty() || use.stores.empty() || buffer.dtype != DType::kF32 || buffer.is_constant())
        continue;
      const bool needs_twin = use.has_other_reads || buffer.role != Buffer::Role::kTemporary;
      if (needs_twin &&
          !std::ranges::all_of(use.stores, [](const auto& store) { return store.first->program.reduces_rows(); }))
        continue;
      const int narrow =
          needs_twin ? model_.allocate(Buffer::Role::kTemporary, DType::kF16, {buffer.elements}).buffer : number;
      model_.buffers[narrow].dtype = DType::kF16;
      const auto redirect = [&](Access& access) {
        access.buffer = narrow;
        access.dtype = DType::kF16;
        access.scale = fp16_scale(use.bound);
      };
      for (Access* read : use.bounded_reads) redirect(*read);
      for (const auto& [region, store] : use.stores) {
        if (needs_twin) {
          region->stores.push_back(region->stores[store]);
          region->program.add_output(region->program.outputs()[store]);
        }
        redirect(needs_twin ? region->stores.back() : region->stores[store]);
      }
    }
  }

  // Copies `operand` into aligned rows of this type, times `scale`. Heads that repeat others are copied once.
  void realign(const Region& user, Access& operand, DType dtype, double scale) {
    Access source = operand;
    for (Axis& axis : std::span(source.view.axes).first(2)) {
      std::erase_if(axis, [](const Factor& factor) { return factor.stride == 0; });
    }
    const Dims shape = source.view.shape();
    const bool is_constant = operand.is_constant && operand.view.is_static();
    Access copy = model_.allocate(role_of_result(is_constant), dtype, shape, aligned_pitch(shape.back()));
    copy.scale = scale;
    model_.regions.push_back({.domain = shape,
                              .program = Program::identity(operand.dtype),
                              .loads = {source},
                              .stores = {copy},
                              .sources = user.sources,
                              .notes = {"tensor cores read contiguous rows of one type that start on 16 bytes"}});
    Dim stride = shape[2] * aligned_pitch(shape[3]);
    for (int axis = 1; axis >= 0; --axis) {
      copy.view.axes[axis] = operand.view.axes[axis];
      for (Factor& factor : copy.view.axes[axis] | std::views::reverse) {
        if (factor.stride != 0) factor.stride = std::exchange(stride, stride * factor.size);
      }
    }
    operand = copy;
  }

  // Repacks `operand`, whose last axis is K. Returns the inverse scale of each row, if `scaled`.
  std::optional<Access> pack(const Region& user, Access& operand, Operand type, bool scaled) {
    Dims shape = operand.view.shape();
    const Buffer::Role role = role_of_result(operand.is_constant && operand.view.is_static());
    const Access packed = model_.allocate(role, storage_of(type), shape, aligned_pitch(shape.back(), storage_of(type)));
    const auto as_rows = [](const Access& access) {
      const std::span<const Axis> axes = access.view.axes;
      return access.through({{merge_axes(axes.first(axes.size() - 1)), axes.back()}, access.view.offset});
    };
    Region region{.anchor = anchor::PackRows{type}, .operands = {as_rows(operand)}, .stores = {as_rows(packed)}};
    region.domain = region.stores[0].view.shape();
    if (size_of(packed.dtype) == 1) {
      region.anchor = anchor::None{};
      region.program = Program::identity(packed.dtype);
      region.loads = std::exchange(region.operands, {});
    }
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

  // A constant with a value for each column, such as a bias, is put in the columns' order once, at load.
  void straighten(const Region& user, Access& load) {
    const View row{{load.view.axes[2]}, load.view.offset};
    const bool is_per_column = single_stride(load.view.axes[0]) == 0 && single_stride(load.view.axes[1]) == 0;
    const auto stride = single_stride(row.axes[0]);
    if (!load.is_constant || !row.is_static() || !is_per_column || stride == 0 || stride == 1) return;
    const Access copy = model_.allocate(Buffer::Role::kDerived, load.dtype, row.shape());
    model_.regions.push_back({.domain = row.shape(),
                              .program = Program::identity(load.dtype),
                              .loads = {load.through(row)},
                              .stores = {copy},
                              .sources = user.sources});
    load = copy.through({{load.view.axes[0], load.view.axes[1], copy.view.axes[0]}});
  }

  void prepare(Region& region, anchor::Product& product) {
    const DType dtype = region.operands[1].dtype;
    for (Access& load : region.loads) straighten(region, load);
    const bool rounds = dtype == DType::kF32 && precision_ != Precision::kStrict;
    product.operand = rounds ? Operand::kFp16 : own_operand(dtype);
    product.may_sum_loosely = precision_ == Precision::kFast || precision_ == Precision::kFp8;
    if (rounds && is_faster_in_tf32(region)) {
      product.operand = Operand::kTf32;
      pack(region, region.operands[1], product.operand, false);
      return;
    }
    int scale_count = 0;
    for (int side = 0; side < 2; ++side) {
      Access& operand = region.operands[side];
      if (operand.dtype == storage_of(product.operand) && can_read_as(region, side, operand.dtype)) continue;
      ensure(side == 1 || !region.image, "an image cannot be packed");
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

  void prepare(Region& region, anchor::Attention& attention) {
    const std::span<Access> operands = std::span(region.operands).first(anchor::Attention::kFirstScoreLoad);
    // Only the operands of a float32 model have bounds.
    const bool is_bounded = precision_ != Precision::kStrict && count_bounded_operands(region) > 0;
    attention.operand = is_bounded ? Operand::kFp16 : own_operand(operands[0].dtype);
    if (attention.operand == Operand::kFp32 && precision_ != Precision::kStrict) {
      attention.operand = precision_ >= Precision::kFast ? Operand::kBf16 : Operand::kTf32;
      region.notes.emplace_back("the queries, keys and values have no proved range, so they cannot run in fp16");
    }
    const DType dtype = storage_of(attention.operand);
    for (Access& operand : operands) {
      if (operand.dtype == dtype && has_aligned_rows(operand.view, dtype)) continue;
      realign(region, operand, dtype, is_bounded ? fp16_scale(operand.bound) : 1);
    }
    // Each scale in turn, since their product may be beyond float32. They are merged where it is not.
    scale_input(attention.score, 1 / operands[0].scale);
    scale_input(attention.score, 1 / operands[1].scale);
    attention.score = simplify(attention.score, {.keeps_roundings = true, .merges_scales = true});
    scale_input(region.program, 1 / operands[2].scale);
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
        recurrence.operand = precision_ >= Precision::kFast ? Operand::kBf16 : Operand::kTf32;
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

void prepare_operands(FusedModel& model, Precision precision) { OperandPreparer(model, precision).run(); }

}  // namespace fusible
