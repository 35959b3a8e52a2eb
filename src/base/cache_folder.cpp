#include "base/cache_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

#include "base/error.h"

namespace fusible {
namespace {

namespace fs = std::filesystem;

fs::path path_in(const char* variable) {
  const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): fusible never sets a variable.
  return value != nullptr ? value : "";
}

// The XDG specification says to ignore a relative path.
fs::path folder_path() {
  if (fs::path chosen = path_in("FUSIBLE_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const fs::path caches = path_in("XDG_CACHE_HOME"); caches.is_absolute()) return caches / "fusible";
  if (const fs::path home = path_in("HOME"); home.is_absolute()) return home / ".cache/fusible";
  fail("the environment names no folder");
}

}  // namespace

fs::path find_cache_folder() {
  fs::path folder = folder_path();
  struct stat status{};
  require(stat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode), "there is no folder {}", folder.string());
  // Entries hold machine code, so no other user may be able to plant one.
  require(status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0, "other users can write to {}",
          folder.string());
  return folder;
}

fs::path make_cache_folder() {
  fs::path made;
  for (const fs::path& part : folder_path()) mkdir((made /= part).c_str(), S_IRWXU);
  fs::path folder = find_cache_folder();
  require(access(folder.c_str(), W_OK) == 0, "{} cannot be written", folder.string());
  return folder;
}

}  // namespace fusible
