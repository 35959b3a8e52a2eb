#include "ops/sources.h"

#include <algorithm>

#include "ops/bounds.h"

namespace fusible::ops {

TensorType Input::infer(Operands& in) const {
  in.require_count(0);
  return type;
}

TensorType Constant::infer(Operands& in) const {
  in.require_count(0);
  require(value.data != nullptr || value.count() == 0, "the constant '{}' has no data", name);
  return {value.dtype, to_dims(value.shape)};
}

void Constant::evaluate(const Evaluation& e) const { convert_elements(value, e.outputs[0]); }

TensorType SizeList::infer(Operands& in) const {
  in.require_count(0);
  return {DType::kI64, {std::ssize(values)}};
}

void SizeList::evaluate(const Evaluation& e) const {
  std::ranges::copy(fusible::evaluate(values, e.sizes), e.outputs[0].as<int64_t>());
}

TensorType Iota::infer(Operands& in) const {
  in.require_count(0);
  require_never_negative(in, {&count, 1});
  return {DType::kI64, {count}};
}

void Iota::evaluate(const Evaluation& e) const {
  auto* values = e.outputs[0].as<int64_t>();
  std::iota(values, values + e.outputs[0].count(), 0);
}

}  // namespace fusible::ops
