#include "cli/destination.h"

#include "base/error.h"

namespace fusible::cli {

void check_destination(const std::filesystem::path& file, const std::filesystem::path& source) {
  if (file.empty()) return;
  std::error_code missing;
  require(!equivalent(file, source, missing), "cannot write {}: that would replace the file being read", file.string());
  require(!file.has_parent_path() || is_directory(file.parent_path(), missing),
          "cannot write {}: there is no folder {}", file.string(), file.parent_path().string());
}

}  // namespace fusible::cli
