// Quantized files are often invalid ONNX, which TensorRT reads all the same.
#pragma once

#include <set>
#include <string>

#include "onnx/call.h"

namespace fusible::onnx {

/// Whether it quantizes or dequantizes, in ONNX's domain or in TensorRT's: exporters mix them up.
bool is_quantization(const ModelNode& node);

/// What a model got wrong, for one warning.
class Repairs {
 public:
  explicit Repairs(const Model& model);

  void add(std::string_view fault) { faults_.emplace(fault); }
  /// Where a quantized model gives floats of several types to an op that takes one, casts them.
  void unify_floats(Call& call);
  void report(const std::function<void(std::string_view)>& warn) const;

 private:
  void inspect(const ModelGraph& graph, int64_t opset);

  bool is_quantized_ = false;
  std::set<std::string, std::less<>> faults_;
};

}  // namespace fusible::onnx
