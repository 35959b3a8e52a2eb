// Matrix products, and the affine map that batch normalisation is at inference.
#include <algorithm>

#include "onnx/call.h"

namespace fusible::onnx {
namespace {

Values matmul(const Call& call) {
  const Values in = call.inputs(2);
  return {call.builder.matmul(in[0], in[1], call.builder.dtype(in[0]))};
}

Expr scaled(Expr x, double factor) { return factor == 1 ? x : x * factor; }

Values gemm(const Call& call) {
  Builder& b = call.builder;
  const auto operand = [&](std::size_t i, std::string_view transposed) {
    const Value x = call.input(i);
    require(b.rank(x) == 2, "input {} must have 2 axes, not {}", i, b.rank(x));
    return call.flag(transposed) ? b.transpose(x, {1, 0}) : x;
  };
  const Value left = operand(0, "transA");
  const Value right = operand(1, "transB");
  const DType dtype = b.dtype(left);
  const double alpha = call.real("alpha", 1);
  const double beta = call.real("beta", 1);
  const auto bias = beta != 0 ? call.optional_input(2) : std::nullopt;
  if (!bias && alpha == 1) return {b.matmul(left, right, dtype)};

  Values terms{b.matmul(left, right, DType::kF32)};
  if (bias) terms.push_back(b.broadcast_to(*bias, b.shape(terms[0])));
  return {b.map(terms, [&](auto in) {
    const Expr product = scaled(in[0], alpha);
    return (bias ? product + scaled(in[1].widen(), beta) : product).cast(dtype);
  })};
}

// A convolution whose windows tile the input is a product of the patches and the filters.
Values embed_patches(const Call& call) {
  Builder& b = call.builder;
  Value x = call.input(0);
  const Dims filters = b.shape(call.input(1));
  const int rank = b.rank(x);
  require(rank >= 3 && std::ssize(filters) == rank, "cannot convolve {} with {}", b.type(x).to_string(),
          to_string(filters));
  const Dims window(filters.begin() + 2, filters.end());
  const auto all_are = [&](std::string_view name, int64_t value) {
    return std::ranges::count(call.list<int64_t>(name), value) == std::ssize(call.list<int64_t>(name));
  };
  const Dims strides = call.has("strides") ? to_dims(call.list<int64_t>("strides")) : Dims(window.size(), 1);
  require(
      strides == window && all_are("pads", 0) && all_are("dilations", 1) && call.integer("group", 1) == 1,
      "is only supported as a patch embedding: strides equal to the kernel's shape, and no pads, dilations or groups");
  const bool keeps_all = call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}).starts_with("SAME");

  b.require_size(b.shape(x)[1], filters[1], "the number of input channels");
  Dims split{b.shape(x)[0], filters[1]};
  Dims rows{b.shape(x)[0]};
  Shape order{0};
  for (int axis = 2; axis < rank; ++axis) {
    const Dim count = floor_div(b.shape(x)[axis], filters[axis]);
    if (keeps_all) b.require_size(b.shape(x)[axis], count * filters[axis], "an image's size, which cannot be padded,");
    x = b.slice(x, axis, 0, count * filters[axis]);
    order.push_back(std::ssize(split));
    split.insert(split.end(), {count, filters[axis]});
    rows.push_back(count);
  }
  for (int64_t axis = 1; axis < std::ssize(split); axis += 2) order.push_back(axis);
  rows.push_back(product(std::span(filters).subspan(1)));
  const Value patches = b.reshape(b.transpose(b.reshape(x, split), order), rows);
  Value y = b.matmul(patches, b.transpose(b.reshape(call.input(1), {filters[0], rows.back()}), {1, 0}), b.dtype(x));
  if (const auto bias = call.optional_input(2)) {
    y = b.map({y, b.conform(*bias, {filters[0]}, "the bias")}, [](auto in) { return in[0] + in[1]; });
  }
  Shape channels_first = first_integers(rank);
  std::rotate(channels_first.begin() + 1, channels_first.end() - 1, channels_first.end());
  return {b.transpose(y, channels_first)};
}

Values batch_normalization(const Call& call) {
  Builder& b = call.builder;
  require(!call.flag("training_mode"), "training mode is not supported; export the model in inference mode");
  const Values in = call.inputs(5);
  const TensorType type = b.type(in[0]);
  require(is_float(type.dtype) && type.rank() >= 2, "cannot normalise {}", type.to_string());
  const DType wide = is_half(type.dtype) ? DType::kF32 : type.dtype;
  // A parameter has the channel axis and, with spatial=0, those after it.
  const Dims own(type.shape.begin() + 1, call.integer("spatial", 1) != 0 ? type.shape.begin() + 2 : type.shape.end());
  const auto parameter = [&](std::size_t i, std::string_view what) {
    Dims shape = b.shape(in[i]);
    b.conform(in[i], own, what);
    shape.resize(type.rank() - 1, 1);
    return b.reshape(b.cast(in[i], wide), shape);
  };
  const double epsilon = call.real("epsilon", 1e-5F);
  const Value factor = b.map({parameter(1, "the scale"), parameter(4, "the variance")},
                             [&](auto x) { return x[0] / sqrt(x[1] + epsilon); });
  return {b.map({in[0], parameter(3, "the mean"), factor, parameter(2, "the bias")},
                [&](auto x) { return ((x[0].widen() - x[1]) * x[2] + x[3]).cast(type.dtype); })};
}

}  // namespace

OpTable linear_ops() {
  return {{"BatchNormalization", batch_normalization}, {"Conv", embed_patches}, {"Gemm", gemm}, {"MatMul", matmul}};
}

}  // namespace fusible::onnx
