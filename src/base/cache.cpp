#include "base/cache.h"

#include <array>

#include "base/cache_folder.h"
#include "base/file.h"
#include "base/hash.h"
#include "fusible/error.h"

namespace fusible {
namespace {

// It covers the name too, so that an entry under another's name is a miss.
std::string checksum(std::string_view name, std::string_view value) { return hash_of(std::array{name, value}); }

std::optional<std::string> read_entry(const std::string& name) {
  try {
    const MappedFile file = map_file(find_cache_folder() / name);
    if (file.bytes.size() < kHashSize) return std::nullopt;
    const std::string_view value = file.bytes.substr(kHashSize);
    return file.bytes.starts_with(checksum(name, value)) ? std::optional<std::string>(value) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void write_entry(const std::string& name, std::string_view value) {
  try {
    const std::string sum = checksum(name, value);
    replace_file(make_cache_folder() / name, std::array<std::string_view, 2>{sum, value}, Sync::kNo, Readers::kOwner);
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
