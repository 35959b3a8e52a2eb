#pragma once

#include "onnx/external_data.h"
#include "onnx/model.h"

namespace fusible::onnx {

/// Where the bytes of a model's tensors are.
struct TensorStorage {
  /// Keeps the model's own file mapped.
  std::shared_ptr<void> owner;
  ExternalData external;
};

/// Reads a TensorProto. Raw and external data stay where they are mapped.
ModelTensor read_tensor(std::string_view message, const std::shared_ptr<TensorStorage>& storage);

/// Reads a SparseTensorProto, which loads as a dense tensor.
ModelTensor read_sparse_tensor(std::string_view message, const std::shared_ptr<TensorStorage>& storage);

}  // namespace fusible::onnx
