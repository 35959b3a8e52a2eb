#include "base/cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>

#include "base/file.h"
#include "base/hash.h"
#include "fusible/error.h"

namespace fusible {
namespace {

namespace fs = std::filesystem;

fs::path path_in(const char* variable) {
  const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): fusible never sets a variable.
  return value != nullptr ? value : "";
}

// Empty if the environment names none. The XDG specification says to ignore a relative path.
fs::path folder_path() {
  if (fs::path chosen = path_in("FUSIBLE_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const fs::path caches = path_in("XDG_CACHE_HOME"); caches.is_absolute()) return caches / "fusible";
  if (const fs::path home = path_in("HOME"); home.is_absolute()) return home / ".cache/fusible";
  return {};
}

// Entries hold machine code, so no other user may be able to plant one.
bool is_private(const fs::path& folder) {
  struct stat status{};
  return stat(folder.c_str(), &status) == 0 && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

void make_folders(const fs::path& folder) {
  fs::path made;
  for (const fs::path& part : folder) mkdir((made /= part).c_str(), S_IRWXU);
}

// It covers the name too, so that an entry under another's name is a miss.
std::string checksum(std::string_view name, std::string_view value) { return hash_of(std::array{name, value}); }

std::optional<std::string> read_entry(const std::string& name) {
  const fs::path folder = folder_path();
  if (!is_private(folder)) return std::nullopt;
  try {
    const MappedFile file = map_file(folder / name);
    if (file.bytes.size() < kHashSize) return std::nullopt;
    const std::string_view value = file.bytes.substr(kHashSize);
    return file.bytes.starts_with(checksum(name, value)) ? std::optional<std::string>(value) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void write_entry(const std::string& name, std::string_view value) {
  const fs::path folder = folder_path();
  make_folders(folder);
  if (!is_private(folder)) return;
  try {
    const std::string sum = checksum(name, value);
    replace_file(folder / name, std::array<std::string_view, 2>{sum, value}, Sync::kNo, Readers::kOwner);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a full or read-only disk only costs time later.
  }
}

}  // namespace

std::optional<std::string> Cache::find(std::string_view key) {
  const std::string name = hash_of(key);
  const std::scoped_lock lock(mutex_);
  if (const auto found = carried_.find(name); found != carried_.end()) return found->second;
  ++carried_misses_;
  auto value = read_entry(name);
  if (value) carried_[name] = *value;
  return value;
}

void Cache::store(std::string_view key, std::string value) {
  const std::string name = hash_of(key);
  write_entry(name, value);
  const std::scoped_lock lock(mutex_);
  carried_[name] = std::move(value);
}

Cache::Entries Cache::entries() const {
  const std::scoped_lock lock(mutex_);
  return carried_;
}

int Cache::carried_misses() const {
  const std::scoped_lock lock(mutex_);
  return carried_misses_;
}

}  // namespace fusible
