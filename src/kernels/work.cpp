#include "kernels/work.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace fusible {
namespace {

double count_flops(const Problem& problem) {
  const Region& region = problem.region;
  double elements = 1;
  for (const Dim& size : region.domain) elements *= problem.at(size);
  if (region.as<anchor::Product>() != nullptr || region.as<anchor::PackedProduct>() != nullptr ||
      region.as<anchor::Fp4Product>() != nullptr) {
    return 2 * elements * problem.at(size_of(region.operands[0].view.axes.back()));
  }
  if (region.as<anchor::Chain>() != nullptr) {
    const Dims inner = region.operands[anchor::Chain::kInnerWeights].view.shape();
    return 2 * problem.at(region.domain[1]) * problem.at(inner[1]) * problem.at(inner[2] + region.domain[2]);
  }
  if (const auto* attention = region.as<anchor::Attention>()) {
    const Dims keys = region.operands[1].view.shape();
    const double queries = problem.at(region.domain[2]);
    // A causal mask hides a triangle of the scores, which need not be computed.
    const double side = attention->causal ? std::max(problem.at(keys[2] - *attention->causal - 1), 0.0) : 0;
    const double beyond = std::max(side - queries, 0.0);
    const double scores =
        std::max(queries * problem.at(keys[2]) - (side * (side + 1) - beyond * (beyond + 1)) / 2, 0.0);
    return 2 * problem.at(keys[0] * keys[1]) * scores * problem.at(keys[3] + region.domain[3]);
  }
  if (const auto* recurrence = region.as<anchor::Recurrence>()) {
    return 2 * elements * problem.at(region.domain.back() * recurrence->op.gates());
  }
  const auto is_arithmetic = [](const Instruction& instruction) { return instruction.opcode > Opcode::kCast; };
  return elements * static_cast<double>(std::ranges::count_if(region.program.instructions(), is_arithmetic));
}

// The bytes that go to or from a buffer, and the part of it that they lie in.
struct Traffic {
  double bytes = 0;
  double start = -HUGE_VAL, end = HUGE_VAL;
};

Traffic count_bytes(const Problem& problem, const Access& access) {
  // The rows that a gather picks look like one repeated row in its view.
  const bool is_gathered = problem.region.as<anchor::Gather>() != nullptr && &access == problem.region.operands.data();
  const auto width =
      access.fp4_blocks != 0 && access.dtype == DType::kE2M1 ? 0.5 : static_cast<double>(size_of(access.dtype));
  const double offset = width * problem.at(access.view.offset);
  Traffic traffic{width, offset, offset + width};
  for (const Factor& factor : merge_axes(access.view.axes)) {
    const double size = problem.at(factor.size);
    const double stride = problem.at(factor.stride);
    if (is_gathered || stride != 0 || size == 0) traffic.bytes *= size;
    (stride < 0 ? traffic.start : traffic.end) += width * stride * std::max(size - 1, 0.0);
  }
  if (problem.region.image && &access == problem.region.operands.data())
    return {std::min(traffic.bytes, width * problem.at(product(problem.region.image->shape)))};
  return is_gathered ? Traffic{traffic.bytes} : traffic;
}

}  // namespace

std::optional<Operand> operand_of(const Region& region) {
  if (const auto* product = region.as<anchor::Product>()) return product->operand;
  if (const auto* packed = region.as<anchor::PackedProduct>()) return packed->operand;
  if (const auto* chain = region.as<anchor::Chain>()) return chain->operand;
  if (const auto* attention = region.as<anchor::Attention>()) return attention->operand;
  if (const auto* recurrence = region.as<anchor::Recurrence>()) return recurrence->operand;
  return std::nullopt;
}

double flops_per_clock(const Target& target, Operand operand) {
  if (operand == Operand::kFp32) return target.float_flops;
  return target.tensor_flops * 2 / static_cast<double>(size_of(storage_of(operand)));
}

Work count_work(const Problem& problem) {
  const Target& target = problem.target;
  Work work{.flops = count_flops(problem)};
  std::map<int, Traffic> by_buffer;
  double moved = 0;
  for (const Access* access : problem.region.accesses()) {
    if (access->buffer < 0) continue;
    const Traffic own = count_bytes(problem, *access);
    Traffic& all = by_buffer.try_emplace(access->buffer, Traffic{0, own.start, own.end}).first->second;
    all = {all.bytes + own.bytes, std::min(all.start, own.start), std::max(all.end, own.end)};
    moved += own.bytes;
  }
  // Overlapping windows go over an element several times. That takes time, but is no traffic that they must have.
  for (const auto& [buffer, traffic] : by_buffer) work.bytes += std::min(traffic.bytes, traffic.end - traffic.start);
  work.memory_us = moved / target.memory_bytes_per_us;
  const double rate = problem.region.as<anchor::Fp4Product>() != nullptr
                          ? 2 * flops_per_clock(target, Operand::kFp8)
                          : flops_per_clock(target, operand_of(problem.region).value_or(Operand::kFp32));
  work.compute_us = work.flops / (rate * target.multiprocessors * target.clocks_per_us);
  return work;
}

}  // namespace fusible
