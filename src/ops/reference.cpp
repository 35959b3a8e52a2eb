#include "ops/reference.h"

#include <algorithm>

#include "fusible/interrupt.h"
#include "ops/flow.h"
#include "ops/sources.h"

namespace fusible {
namespace {

DType held_as(DType dtype) { return is_float(dtype) ? DType::kF64 : dtype; }

Tensor convert(const Tensor& tensor, DType dtype) {
  Tensor converted = Tensor::allocate(dtype, tensor.shape);
  convert_elements(tensor, converted);
  return converted;
}

Tensor widen(const Tensor& tensor) {
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(tensor.data) % size_of(tensor.dtype) == 0;
  return is_aligned && tensor.dtype == held_as(tensor.dtype) ? tensor : convert(tensor, held_as(tensor.dtype));
}

constexpr int kUnused = -1;

// For each node, the last node that an output depends on and that reads it. The outputs count as one more node.
std::vector<int> find_last_uses(const Graph& graph) {
  const int end = static_cast<int>(graph.nodes().size());
  std::vector<int> last_use(end, kUnused);
  for (const NamedValue& output : graph.outputs) last_use[output.value.node] = end;
  for (int user = end - 1; user >= 0; --user) {
    if (last_use[user] == kUnused) continue;
    for (const Value input : graph.nodes()[user].inputs) last_use[input.node] = std::max(last_use[input.node], user);
  }
  return last_use;
}

class ReferenceMachine final : public Machine {
 public:
  explicit ReferenceMachine(const CutGraph& cut) : cut_(cut) {}

  std::vector<Tensor> run(int segment, std::span<const Tensor> inputs) override {
    return evaluate_graph(cut_.segments[segment].graph, inputs);
  }
  Tensor to_host(const Tensor& tensor) override { return tensor; }

  Tensor join(std::span<const Tensor> parts, DType dtype, const Shape& shape) override {
    Tensor whole = Tensor::allocate(dtype, shape);
    for (char* end = whole.as<char>(); const Tensor& part : parts)
      end = std::copy_n(part.as<char>(), part.bytes(), end);
    return whole;
  }

 private:
  const CutGraph& cut_;
};

}  // namespace

std::vector<Tensor> evaluate_node(const Node& node, std::span<const Tensor> inputs, std::span<const int64_t> sizes) {
  std::vector<Tensor> widened;
  std::ranges::transform(inputs, std::back_inserter(widened), widen);
  std::vector<Tensor> outputs;
  for (const TensorType& type : node.types) {
    outputs.push_back(Tensor::allocate(held_as(type.dtype), evaluate(type.shape, sizes)));
  }
  const std::string_view name = node.sources.empty() ? node.op.name() : node.sources[0];
  in_context(fmt::format("node '{}'", name), [&] { node.op.evaluate({widened, outputs, sizes}); });
  return outputs;
}

std::vector<Tensor> evaluate_graph(const Graph& graph, std::span<const Tensor> inputs, const Observer& observe) {
  if (has_control(graph)) {
    const CutGraph cut(graph);
    ReferenceMachine machine(cut);
    std::vector<Tensor> outputs = run_flow(cut, inputs, machine);
    for (Tensor& output : outputs) output = convert(output, output.dtype);  // It may be one of the caller's inputs.
    return outputs;
  }
  std::vector<Shape> shapes;
  std::ranges::transform(inputs, std::back_inserter(shapes), &Tensor::shape);
  const Sizes sizes = solve_sizes(graph, shapes);

  std::vector<std::vector<Tensor>> results(graph.nodes().size());
  for (int i = 0; const auto& [name, value] : graph.inputs) {
    const Tensor& input = inputs[i++];
    const DType wanted = graph.type(value).dtype;
    require(input.dtype == wanted, "input '{}' is {}, but must be {}", name, name_of(input.dtype), name_of(wanted));
    results[value.node] = {input};
  }
  const std::vector<int> last_use = find_last_uses(graph);
  for (int number = 0; number < std::ssize(results); ++number) {
    const Node& node = graph.nodes()[number];
    if (last_use[number] == kUnused || !results[number].empty()) continue;
    require(node.op.as<ops::Input>() == nullptr, "node {} is an input that the graph does not list", number);
    std::vector<Tensor> operands;
    for (const Value input : node.inputs) operands.push_back(results[input.node][input.index]);
    check_for_interrupt();
    results[number] = evaluate_node(node, operands, sizes);
    if (observe) observe(number, results[number]);
    for (const Value input : node.inputs) {
      if (last_use[input.node] == number) results[input.node].clear();
    }
  }

  std::vector<Tensor> outputs;
  for (const auto& [name, value] : graph.outputs) {
    outputs.push_back(convert(results[value.node][value.index], graph.type(value).dtype));
  }
  return outputs;
}

}  // namespace fusible
