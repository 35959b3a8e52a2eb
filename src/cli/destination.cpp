#include "cli/destination.h"

#include <array>

#include "base/error.h"
#include "base/file.h"

namespace fusible::cli {

void check_destination(const std::filesystem::path& file, const std::filesystem::path& source) {
  if (file.empty()) return;
  std::error_code missing;
  require(!equivalent(file, source, missing), "cannot write {}: that would replace the file being read", file.string());
  require(!file.has_parent_path() || is_directory(file.parent_path(), missing),
          "cannot write {}: there is no folder {}", file.string(), file.parent_path().string());
}

void write_text(const std::filesystem::path& file, std::string_view text) { replace_file(file, std::array{text}); }

}  // namespace fusible::cli
