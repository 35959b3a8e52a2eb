#pragma once

#include "fusible/engine.h"

namespace fusible {

/// Runs a streaming model chunk by chunk. Some of its outputs stay on the device, and are inputs of the next call.
/// One thread may use it at a time.
class FUSIBLE_API StatefulContext {
 public:
  /// `feeds` names the input that each such output goes to.
  StatefulContext(Engine engine, std::map<std::string, std::string> feeds);

  /// Waits for the outputs that feed no input, and for those that `out` has room for. A state that is among the inputs
  /// replaces the kept one. Without either, it is zeros. A call that fails leaves the state as it was.
  NamedTensors run(NamedTensors inputs, const NamedTensors& out = {},
                   Engine::Results results = Engine::Results::kOnHost);
  void reset() { state_.clear(); }
  /// A copy on the host, by the inputs' names. It is empty before the first call.
  NamedTensors state() const;

 private:
  void add_zero_states(NamedTensors& inputs) const;

  Engine engine_;
  std::map<std::string, std::string> feeds_;
  Context context_;
  NamedTensors state_;
};

}  // namespace fusible
