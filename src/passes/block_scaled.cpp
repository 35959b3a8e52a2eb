#include "passes/block_scaled.h"

#include <algorithm>
#include <ranges>

#include "passes/idioms.h"

namespace fusible {
namespace {

std::vector<Region> find_writers(const FusedModel& model, int buffer) {
  std::vector<Region> writers;
  std::ranges::copy_if(model.regions, std::back_inserter(writers), [&](const Region& region) {
    return std::ranges::count(region.stores, buffer, &Access::buffer) > 0;
  });
  return writers;
}

// The program of the code and the scale, if the scale is the same over aligned runs of elements this far apart.
std::optional<Program> split_program(const Region& region, const Dim& stride, const Dim& depth) {
  if (region.as<anchor::None>() == nullptr || region.stores.size() != 1 || region.program.reduces_rows())
    return std::nullopt;
  const auto parts = match_block_scaled(region.program, region.program.outputs()[0]);
  if (!parts) return std::nullopt;
  Program both = region.program;
  both.add_output(parts->code);
  both.add_output(parts->scale);
  const int64_t run = both.dtype_of(parts->code) == DType::kI4 ? 32 : 16;
  const auto has_runs = [&](const Axis& axis, const Dim& wanted) {
    return !axis.empty() && axis.back().stride == wanted && axis.back().size.known_divisor() % run == 0;
  };
  const std::vector<Axis>& axes = region.stores[0].view.axes;
  const auto along = std::ranges::find_if(axes, [&](const Axis& axis) { return has_runs(axis, stride); });
  const auto is_steady = [&](const Instruction& instruction) {
    return instruction.opcode != Opcode::kInput ||
           has_runs(region.loads[instruction.input_index()].view.axes[along - axes.begin()], 0);
  };
  if (along == axes.end() || depth.known_divisor() % run != 0 ||
      !std::ranges::all_of(both.keep_outputs(std::array{2}).instructions(), is_steady)) {
    return std::nullopt;
  }
  return both.keep_outputs(std::array{1, 2});
}

}  // namespace

std::optional<CodeAndScale> match_block_scaled(const Program& program, int value) {
  const Term result(program, value);
  if (!result.is(Opcode::kCast) || !is_half(result.dtype()) || !result[0].is(Opcode::kMultiply)) return std::nullopt;
  const auto narrow = [](Term term) { return term.is(Opcode::kCast) && term.dtype() == DType::kF32 ? term[0] : term; };
  for (int side = 0; side < 2; ++side) {
    const Term code = narrow(result[0][side]);
    const Term scale = narrow(result[0][1 - side]);
    if (code.dtype() == DType::kE2M1 ? scale.dtype() == DType::kE4M3
                                     : code.dtype() == DType::kI4 && is_float(scale.dtype()))
      return CodeAndScale{code.number(), scale.number()};
  }
  return std::nullopt;
}

std::optional<BlockScaledWeights> split_weights(FusedModel& model, const Access& weights) {
  if (!weights.is_constant || !is_half(weights.dtype) || !weights.view.is_static() || !weights.view.axes[0].empty())
    return std::nullopt;
  Access matrix = weights.through({{weights.view.axes[1], weights.view.axes[2]}, weights.view.offset});
  std::vector<Region> writers = find_writers(model, matrix.buffer);
  if (writers.size() == 1 && writers[0].as<anchor::PackRows>() != nullptr && writers[0].stores.size() == 1) {
    matrix = writers[0].operands[0];
    writers = find_writers(model, matrix.buffer);
  }
  const Dim elements = model.buffers[matrix.buffer].elements;
  const auto stride = single_stride(matrix.view.axes[1]);
  if (writers.empty() || !stride || matrix.view.offset != 0 || product(matrix.view.shape()) != elements)
    return std::nullopt;
  const auto type_of = [](const Region& region, int output) {
    return region.program.dtype_of(region.program.outputs()[output]);
  };
  for (Region& writer : writers) {
    const auto program = split_program(writer, *stride, size_of(matrix.view.axes[1]));
    if (!program) return std::nullopt;
    writer.program = *program;
    if (type_of(writer, 0) != type_of(writers[0], 0) || type_of(writer, 1) != type_of(writers[0], 1))
      return std::nullopt;
  }

  // They lie as the weights do.
  const Access codes = model.allocate(Buffer::Role::kDerived, type_of(writers[0], 0), {elements});
  const Access scales = model.allocate(Buffer::Role::kDerived, type_of(writers[0], 1), {elements});
  for (Region& writer : writers) {
    writer.stores = {codes.through(writer.stores[0].view), scales.through(writer.stores[0].view)};
    model.regions.push_back(std::move(writer));
  }
  return BlockScaledWeights{codes.through(matrix.view), scales.through(matrix.view)};
}

void drop_unused_constants(std::vector<Region>& load_regions, std::vector<bool> used) {
  std::vector<Region> kept;
  for (Region& region : load_regions | std::views::reverse) {
    if (std::ranges::none_of(region.stores,
                             [&](const Access& store) { return store.buffer >= 0 && used[store.buffer]; }))
      continue;
    for (const Access* read : region.reads()) used[read->buffer] = true;
    kept.push_back(std::move(region));
  }
  load_regions.assign(kept.rbegin(), kept.rend());
}

}  // namespace fusible
