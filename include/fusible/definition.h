#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "fusible/inspect.h"

namespace fusible {

/// A model that a program puts together in memory, as the PyTorch front end does. Nodes refer to values by name, and
/// their ops mean what they do in ONNX's opset `kOpset`, so that every front end gets the same lowering.
struct Definition {
  static constexpr std::int64_t kOpset = 23;

  struct Input {
    std::string name;
    DType dtype = DType::kF32;
    /// For each axis a size, or the name of a dynamic one.
    std::vector<std::variant<std::int64_t, std::string>> shape{};
  };

  /// A single value is a list of one.
  using Attribute = std::variant<std::vector<std::int64_t>, std::vector<double>, std::vector<std::string>>;

  struct Node {
    std::string op;
    /// What plans and refusals call it. Several nodes may share one.
    std::string name;
    /// An empty name leaves an optional value out.
    std::vector<std::string> inputs{}, outputs{};
    std::map<std::string, Attribute> attributes{};
  };

  std::vector<Input> inputs{};
  /// On the host. An engine shares their memory, so it must not change afterwards.
  NamedTensors constants{};
  /// As constants, but `refit` can replace them, so they cannot serve as shapes or axes.
  NamedTensors weights{};
  std::vector<Node> nodes{};
  std::vector<std::string> outputs{};
};

/// Checks the model, for `compile` or `explain`. It needs no GPU.
FUSIBLE_API ModelInfo inspect(const Definition& definition, const Options& options = {});

/// Whether a model without control flow takes inputs of these shapes.
FUSIBLE_API bool takes_shapes(const ModelInfo& model, const NamedShapes& shapes);

/// An engine in which these of a definition's weights have new values, whose host memory it shares. Only kernels that
/// rested on the old values are compiled again.
FUSIBLE_API Engine refit(const Engine& engine, const NamedTensors& weights);

}  // namespace fusible
