// A graph with control ops, as straight segments between the places where the host must decide.
#pragma once

#include <optional>

#include "ops/subgraph.h"

namespace fusible {

/// A graph without control ops. After its real inputs it has an empty one, [size, 0], for each symbol that it uses.
struct Segment {
  Graph graph;
  std::vector<int> symbols;
};

/// The stages of a graph or of one of its regions. Values are those of that graph.
struct Flow {
  struct Stage {
    /// It is either this op or that segment.
    std::optional<Op> control{};
    int segment = -1;
    std::vector<std::string> sources{};
    std::vector<Flow> regions;  // Without braces, which clang would evaluate before Flow is complete.
    std::vector<Value> inputs{}, outputs{};
    /// What no later stage reads.
    std::vector<Value> last_reads{};
    /// Those that can be checked once it has run.
    std::vector<Requirement> requirements{};
  };

  std::vector<Value> inputs, outputs;
  std::vector<TensorType> input_types;
  /// Those that can be checked at once.
  std::vector<Requirement> requirements;
  std::vector<Stage> stages;
};

struct CutGraph {
  /// A node is computed as late as it can be.
  explicit CutGraph(const Graph& graph);

  /// Those of the graph and of its regions.
  std::vector<Segment> segments;
  Flow flow;
  /// Only the inputs and what is required of their shapes.
  Graph interface;
};

/// Where segments run. A tensor may be on the host or on its device.
class Machine {
 public:
  virtual ~Machine() = default;
  virtual std::vector<Tensor> run(int segment, std::span<const Tensor> inputs) = 0;
  /// Waits for the tensor.
  virtual Tensor to_host(const Tensor& tensor) = 0;
  /// One tensor of this shape with the elements of all parts.
  virtual Tensor join(std::span<const Tensor> parts, DType dtype, const Shape& shape) = 0;
};

std::vector<Tensor> run_flow(const CutGraph& cut, std::span<const Tensor> inputs, Machine& machine);

}  // namespace fusible
