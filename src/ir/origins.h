#pragma once

#include <map>
#include <string>

namespace fusible {

/// What a model says of its nodes that their names and its graph do not. Only reports use it. Both go by a node's name.
struct Origins {
  /// The layer that a node belongs to, where its name does not tell.
  std::map<std::string, std::string> layers;
  /// Why a node left nothing in the graph.
  std::map<std::string, std::string> dropped;
};

}  // namespace fusible
