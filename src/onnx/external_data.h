#pragma once

#include <map>
#include <string>

#include "base/file.h"

namespace fusible::onnx {

/// The files beside a model that hold its tensors. Each is mapped once.
class ExternalData {
 public:
  /// A tensor's `location`, `offset` and `length`.
  using Entries = std::map<std::string_view, std::string_view>;

  explicit ExternalData(const std::filesystem::path& model) : folder_(std::filesystem::absolute(model).parent_path()) {}

  /// The `size` bytes of a tensor. Refuses a file outside the model's folder, and a range outside the file.
  MappedFile find(const Entries& entries, std::size_t size);

 private:
  std::filesystem::path resolve(std::string_view location) const;

  std::filesystem::path folder_;
  std::map<std::string_view, MappedFile> files_;
};

}  // namespace fusible::onnx
