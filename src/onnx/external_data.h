#pragma once

#include <map>
#include <string>

#include "base/file.h"

namespace fusible::onnx {

/// Maps a file, or copies it if it fits in `budget`, which is then reduced. An exporter writes over its earlier files
/// in place, which would change the weights of an engine that still maps them.
MappedFile copy_or_map(const std::filesystem::path& path, std::size_t& budget);

/// How many bytes of one model's files are copied.
constexpr std::size_t kCopyBudget = 256 << 20;

/// The files beside a model that hold its tensors. Each is opened once.
class ExternalData {
 public:
  /// A tensor's `location`, `offset` and `length`.
  using Entries = std::map<std::string_view, std::string_view>;

  ExternalData(const std::filesystem::path& model, std::size_t copy_budget)
      : folder_(std::filesystem::absolute(model).parent_path()), copy_budget_(copy_budget) {}

  /// The `size` bytes of a tensor. Refuses a file outside the model's folder, and a range outside the file.
  MappedFile find(const Entries& entries, std::size_t size);

 private:
  std::filesystem::path resolve(std::string_view location) const;

  std::filesystem::path folder_;
  std::size_t copy_budget_;
  std::map<std::string_view, MappedFile> files_;
};

}  // namespace fusible::onnx
