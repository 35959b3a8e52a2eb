#include "passes/product_rules.h"

#include <array>
#include <cmath>

#include "ops/ops.h"
#include "passes/canonicalize.h"
#include "passes/idioms.h"
#include "passes/node_kinds.h"
#include "passes/simplify.h"
#include "passes/view_chain.h"

namespace fusible {
namespace {

// The program of a map with one input and one result, in its canonical form.
std::optional<Program> unary_program(const Rewriter& rw, Value value) {
  const Node& node = rw.graph().producer(value);
  const auto* map = node.op.as<ops::Map>();
  if (map == nullptr || node.inputs.size() != 1 || node.types.size() != 1) return std::nullopt;
  return simplify(map->program, {.keeps_roundings = rw.keeps_roundings(), .merges_scales = true});
}

// matmul(a, expand(w)) -> matmul(a, w): one matrix for the whole batch. Exact.
std::optional<Value> share_matrix(Rewriter& rw, Value root) {
  const auto* matmul = rw.op<ops::MatMul>(root);
  if (matmul == nullptr || rw.type(rw.input(root, 1)).rank() == 2) return std::nullopt;
  const Dims shape = rw.type(rw.input(root, 1)).shape;
  const Value small = without_repeats(rw, rw.input(root, 1));
  const Dims sizes = rw.type(small).shape;
  if (!std::all_of(sizes.begin(), sizes.end() - 2, [](const Dim& size) { return size == 1; })) return std::nullopt;
  const Value matrix = rw.add(ops::Reshape{{sizes.end() - 2, sizes.end()}}, {small});
  return rw.add(*matmul, {rw.input(root), rw.add(ops::Expand{{shape.end() - 2, shape.end()}}, {matrix})});
}

// matmul(reshape(x), w) -> reshape(matmul(x, w)), where the reshape only regroups rows. Exact.
std::optional<Value> sink_regrouping(Rewriter& rw, Value root) {
  const auto* matmul = rw.op<ops::MatMul>(root);
  const auto* reshape = matmul != nullptr ? rw.op<ops::Reshape>(rw.input(root)) : nullptr;
  if (reshape == nullptr) return std::nullopt;
  const Value x = rw.input(rw.input(root));
  const Value weights = rw.input(root, 1);
  if (!rw.is_constant(weights) || rw.type(weights).rank() != 2 || !keeps_rows(*reshape, rw.type(x)))
    return std::nullopt;
  return rw.add(ops::Reshape{rw.type(root).shape}, {rw.add(*matmul, {x, weights})});
}

// matmul(widen(a), widen(b)) -> matmul(a, b). Exact, since sums are float32.
std::optional<Value> narrow_operands(Rewriter& rw, Value root) {
  const auto* matmul = rw.op<ops::MatMul>(root);
  if (matmul == nullptr || rw.type(rw.input(root)).dtype != DType::kF32) return std::nullopt;
  const Value a = without_widening(rw, rw.input(root));
  if (!is_half(rw.type(a).dtype)) return std::nullopt;
  const Value b = without_widening(rw, rw.input(root, 1));
  return rw.type(a).dtype == rw.type(b).dtype ? std::optional(rw.add(*matmul, {a, b})) : std::nullopt;
}

constexpr std::array kRules{
    Rule{"one matrix serves the whole batch", share_matrix},
    Rule{"moved before a layout", sink_regrouping},
    Rule{"the product takes its 16-bit operands as they are", narrow_operands},
};

}  // namespace

Value without_widening(Rewriter& rw, Value value) {
  const ViewChain chain = ViewChain{value}.unwrapped(rw.graph(), is_view);
  const auto program = unary_program(rw, chain.base);
  if (!program) return value;
  const Term result(*program, program->outputs()[0]);
  const bool widens = result.is(Opcode::kCast) && result.dtype() == DType::kF32 && result[0].is(Opcode::kInput) &&
                      is_half(result[0].dtype());
  return widens ? chain.apply(rw, rw.input(chain.base)) : value;
}

Value without_scale(Rewriter& rw, Value value, double& scale, int most_factors) {
  const ViewChain chain = ViewChain{value}.unwrapped(rw.graph(), is_view);
  const auto program = unary_program(rw, chain.base);
  if (most_factors == 0 || !program || rw.type(rw.input(chain.base)) != rw.type(chain.base)) return value;
  const auto uncast = [](Term term) { return term.is(Opcode::kCast) && is_float(term[0].dtype()) ? term[0] : term; };
  const Term result = uncast({*program, program->outputs()[0]});
  if (!result.is(Opcode::kMultiply) || !uncast(result[0]).is(Opcode::kInput)) return value;
  // The sums will come before the scale. A factor that is far from 1 may be what keeps them finite.
  constexpr double kFarthest = 0x1p16;
  const double merged = scale * result[1].constant().value_or(0);
  if (!(std::abs(merged) > 1 / kFarthest && std::abs(merged) < kFarthest)) return value;
  scale = merged;
  rw.absorb(chain.base);
  return without_scale(rw, chain.apply(rw, rw.input(chain.base)), scale, most_factors - 1);
}

std::span<const Rule> product_rules() { return kRules; }

}  // namespace fusible
