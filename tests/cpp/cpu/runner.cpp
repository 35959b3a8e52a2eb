#include "cpu/runner.h"

#include <cmath>
#include <cstring>

#include "cpu/backend.h"
#include "ops/ops.h"
#include "ops/reference.h"
#include "passes/canonicalize.h"
#include "passes/fuse.h"

namespace fusible::cpu {
namespace {

FusedModel fuse_canonical(const Graph& graph) {
  RemovalLog log;
  return fuse(canonicalize(graph, log));
}

// So that reading what was never written shows.
Tensor poisoned(DType dtype, int64_t count) {
  const Tensor tensor = Tensor::allocate(dtype, {count});
  std::memset(tensor.data, 0xff, tensor.bytes());
  return tensor;
}

}  // namespace

Runner::Runner(const Graph& graph)
    : graph_(graph), model_(fuse_canonical(graph)), backend_(make_backend()), buffers_(model_.buffers.size()) {
  std::vector<Step> steps;
  for (const Region& region : model_.regions) steps.push_back({region});
  executables_ = backend_->load(steps);
}

void Runner::bind(const Sizes& sizes) {
  sizes_ = sizes;
  scratch_.clear();
  std::vector<std::unique_ptr<Launch>> launches;
  for (const auto& executable : executables_) {
    launches.push_back(executable->bind(sizes));
    scratch_.push_back(poisoned(DType::kU8, static_cast<int64_t>(launches.back()->scratch_bytes())));
  }
  sequence_ = backend_->make_sequence(std::move(launches), signals_);
}

std::vector<Tensor> Runner::run(const std::vector<Tensor>& inputs) {
  std::vector<Shape> shapes;
  for (const Tensor& input : inputs) shapes.push_back(input.shape);
  const Sizes sizes = solve_sizes(graph_, shapes);
  if (!sequence_ || sizes != sizes_) bind(sizes);

  std::vector<Tensor> outputs(graph_.outputs.size());
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    const Buffer& buffer = model_.buffers[i];
    if (buffer.is_constant() && buffers_[i].data != nullptr) continue;
    buffers_[i] = buffer.role == Buffer::Role::kInput    ? inputs[buffer.index]
                  : buffer.role == Buffer::Role::kSource ? buffer.source
                                                         : poisoned(buffer.dtype, buffer.elements.evaluate(sizes));
    if (buffer.role != Buffer::Role::kOutput) continue;
    outputs[buffer.index] = buffers_[i];
    outputs[buffer.index].shape = evaluate(graph_.type(graph_.outputs[buffer.index].value).shape, sizes);
  }

  std::vector<Addresses> addresses;
  for (std::size_t i = 0; i < executables_.size(); ++i) {
    addresses.push_back({.scratch = scratch_[i].data});
    for (const Access* access : model_.regions[i].accesses()) {
      const int64_t offset = access->view.offset.evaluate(sizes) * static_cast<int64_t>(size_of(access->dtype));
      addresses.back().accesses.push_back(access->buffer < 0 ? nullptr : buffers_[access->buffer].as<char>() + offset);
    }
  }
  *signals_.fault = 0;
  sequence_->enqueue(addresses, nullptr);
  return outputs;
}

Tensor tensor_of(DType dtype, const Shape& shape, const std::vector<Scalar>& values) {
  const Tensor tensor = Tensor::allocate(dtype, shape);
  for (int64_t i = 0; i < tensor.count(); ++i) write_element(tensor, i, values.at(i));
  return tensor;
}

std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values(tensor.count());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = to_double(read_element(tensor, i));
  return values;
}

Tensor GraphTest::random(DType dtype, const Shape& shape, double size) {
  std::vector<Scalar> values(element_count(shape));
  for (Scalar& value : values) value = std::uniform_real_distribution(-size, size)(random_);
  return tensor_of(dtype, shape, values);
}

Value GraphTest::input(const Tensor& value, const Dims& shape) {
  graph_.inputs.push_back({fmt::format("x{}", inputs_.size()), b_->add(ops::Input{{value.dtype, shape}})});
  inputs_.push_back(value);
  return graph_.inputs.back().value;
}

Value GraphTest::constant(const Tensor& value) { return b_->add(ops::Constant{"", value}); }

void GraphTest::output(Value value) { graph_.outputs.push_back({fmt::format("y{}", graph_.outputs.size()), value}); }

void GraphTest::expect_as_reference(const std::vector<Tensor>& got, double tolerance) const {
  const std::vector<Tensor> reference = evaluate_graph(graph_, inputs_);
  for (std::size_t output = 0; output < got.size(); ++output) {
    const std::vector<double> values = values_of(got[output]);
    const std::vector<double> wanted = values_of(reference[output]);
    double largest = 0;
    for (const double value : wanted) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
    for (int64_t i = 0; i < std::ssize(wanted); ++i) {
      const bool agrees = is_float(got[output].dtype)
                              ? values[i] == wanted[i] || std::abs(values[i] - wanted[i]) <= tolerance * largest ||
                                    (std::isnan(values[i]) && std::isnan(wanted[i]))
                              : read_element(got[output], i) == read_element(reference[output], i);
      ASSERT_TRUE(agrees) << "output " << output << " has " << values[i] << " for " << wanted[i] << " at " << i;
    }
  }
}

void GraphTest::reset() {
  graph_ = {};
  b_.emplace(graph_);
  inputs_.clear();
}

}  // namespace fusible::cpu
