#include "ops/matmul.h"

#include <algorithm>

#include "base/scalar.h"

namespace fusible::ops {

void check_product_dtype(DType dtype) {
  require(dtype == DType::kF32 || is_half(dtype),
          "matrix products and recurrent layers take float32, float16 or bfloat16, not {}", name_of(dtype));
}

TensorType MatMul::infer(Operands& in) const {
  in.require_count(2);
  const TensorType& a = in[0];
  const TensorType& b = in[1];
  if (a.dtype != DType::kE4M3 && a.dtype != DType::kI8) check_product_dtype(a.dtype);
  check_product_dtype(result);
  const bool ranks_fit = b.rank() == 2 ? a.rank() >= 1 : b.rank() > 2 && a.rank() == b.rank();
  require(a.dtype == b.dtype && ranks_fit, "cannot multiply {} by {}", a.to_string(), b.to_string());
  const int inner = b.rank() - 2;
  for (int axis = 0; axis < inner; ++axis) {
    in.require_size({b.shape[axis], a.shape[axis], false, fmt::format("axis {} of a product's second operand", axis)});
  }
  in.require_size({a.shape.back(), b.shape[inner], false, "the last size of a product's first operand"});
  TensorType type{result, a.shape};
  type.shape.back() = b.shape.back();
  return type;
}

void MatMul::evaluate(const Evaluation& e) const {
  const auto widen = [](const Tensor& operand) {
    if (operand.dtype == DType::kF64) return operand;
    Tensor wide = Tensor::allocate(DType::kF64, operand.shape);
    convert_elements(operand, wide);
    return wide;
  };
  const Tensor a = widen(e.inputs[0]);
  const Tensor b = widen(e.inputs[1]);
  const Tensor& out = e.outputs[0];
  if (out.count() == 0) return;
  const int64_t depth = a.shape.back();
  const int64_t columns = b.shape.back();
  const int64_t rows = out.count() / columns;
  const int64_t rows_per_matrix = b.shape.size() == 2 ? rows : a.shape[a.shape.size() - 2];
  std::fill_n(out.as<double>(), out.count(), 0.0);
  for (int64_t row = 0; row < rows; ++row) {
    const double* matrix = b.as<double>() + row / rows_per_matrix * depth * columns;
    double* sums = out.as<double>() + row * columns;
    for (int64_t k = 0; k < depth; ++k) {
      const double factor = a.as<double>()[row * depth + k];
      for (int64_t column = 0; column < columns; ++column) sums[column] += factor * matrix[k * columns + column];
    }
  }
}

}  // namespace fusible::ops
