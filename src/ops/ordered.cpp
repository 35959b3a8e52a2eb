#include "ops/ordered.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/bounds.h"
#include "ops/expression.h"
#include "ops/map.h"

namespace fusible::ops {
namespace {

constexpr auto kCombines =
    std::to_array<std::string_view>({"replace", "add", "multiply", "minimum", "maximum", "log_add_exp"});

void check_combine(Combine combine, DType dtype) {
  const bool fits = combine == Combine::kLogAddExp ? is_float(dtype) : dtype != DType::kBool;
  require(fits || combine == Combine::kReplace, "cannot {} elements of {}", name_of(combine), name_of(dtype));
}

Expr apply(Combine combine, Expr a, Expr b) {
  // clang-format off
  switch (combine) {
    case Combine::kReplace: return b;
    case Combine::kAdd: return a + b;
    case Combine::kMultiply: return a * b;
    case Combine::kMin: return min(a, b);
    case Combine::kMax: return max(a, b);
    case Combine::kLogAddExp: return max(a, b) + softplus(select(equal(a, b), 0, -abs(a - b)));
  }
  // clang-format on
  bug("unknown way to combine");
}

// A function of two elements.
template <class Formula>
auto on_elements(DType dtype, Formula&& formula) {
  Program program;
  const Expr result = formula(Expr(program, program.input(0, dtype)), Expr(program, program.input(1, dtype)));
  return
      [code = Expr::finish({&result, 1})](Scalar a, Scalar b) { return evaluate_program(code, std::array{a, b})[0]; };
}

auto combining(Combine combine, DType dtype) {
  return on_elements(dtype, [&](Expr a, Expr b) { return apply(combine, a, b); });
}

}  // namespace

std::string_view name_of(Combine combine) { return kCombines.at(static_cast<std::size_t>(combine)); }

Combine find_combine(std::string_view name) {
  const auto* found = std::ranges::find(kCombines, name);
  require(found != kCombines.end(), "there is no way to combine called '{}'", name);
  return static_cast<Combine>(found - kCombines.begin());
}

TensorType Accumulate::infer(Operands& in) const {
  in.require_count(1);
  require(in[0].rank() > 0, "a scalar has no axis to accumulate along");
  check_combine(combine, in[0].dtype);
  return in[0];
}

void Accumulate::evaluate(const Evaluation& e) const {
  const Tensor& result = e.outputs[0];
  const auto join = combining(combine, result.dtype);
  for (int64_t i = 0, count = result.count(); i < count; ++i) {
    const Scalar element = read_element(e.inputs[0], i);
    write_element(result, i, i % result.shape.back() == 0 ? element : join(read_element(result, i - 1), element));
  }
}

TensorType Sort::infer(Operands& in) const {
  in.require_count(1);
  require(in[0].rank() > 0 && in[0].dtype != DType::kBool, "cannot sort {}", in[0].to_string());
  require_never_negative(in, {&count, 1});
  require_no_excess(in, count - in[0].shape.back(), "the number of wanted elements that the sorted axis lacks");
  TensorType type{DType::kI64, in[0].shape};
  type.shape.back() = count;
  return type;
}

void Sort::evaluate(const Evaluation& e) const {
  const Tensor& keys = e.inputs[0];
  const auto is_less = on_elements(keys.dtype, [](Expr a, Expr b) { return (a < b) | (equal(a, a) & ~equal(b, b)); });
  const int64_t wanted = e.outputs[0].shape.back();
  for (int64_t row = 0; row * wanted < e.outputs[0].count(); ++row) {
    const auto key = [&](int64_t position) { return read_element(keys, row * keys.shape.back() + position); };
    Shape order = first_integers(keys.shape.back());
    std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
      return to_double(descending ? is_less(key(b), key(a)) : is_less(key(a), key(b))) != 0;
    });
    std::copy_n(order.begin(), wanted, e.outputs[0].as<int64_t>() + row * wanted);
  }
}

TensorType Scatter::infer(Operands& in) const {
  in.require_count(3);
  const TensorType& data = in[kData];
  const TensorType& updates = in[kUpdates];
  require(data.rank() == 2 && updates.rank() == 2 && updates.dtype == data.dtype && in[kPositions].rank() == 1 &&
              in[kPositions].dtype == DType::kI64,
          "cannot scatter {} into {} at {}", updates.to_string(), data.to_string(), in[kPositions].to_string());
  check_combine(combine, data.dtype);
  in.require_size({updates.shape[0], in[kPositions].shape[0], false, "the number of updates"});
  in.require_size({updates.shape[1], data.shape[1], false, "the size of an update"});
  return data;
}

void Scatter::evaluate(const Evaluation& e) const {
  const Tensor& result = e.outputs[0];
  const int64_t width = result.shape[1];
  const auto join = combining(combine, result.dtype);
  convert_elements(e.inputs[kData], result);
  for (int64_t i = 0; i < e.inputs[kPositions].count(); ++i) {
    const int64_t row = e.inputs[kPositions].as<int64_t>()[i];
    require(0 <= row && row < result.shape[0], "an index is out of range");
    for (int64_t column = 0; column < width; ++column) {
      const Scalar update = read_element(e.inputs[kUpdates], i * width + column);
      write_element(result, row * width + column, join(read_element(result, row * width + column), update));
    }
  }
}

}  // namespace fusible::ops
