#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

namespace fusible {

/// Results of slow work (machine code, tuned choices), kept in memory and in a folder private to the user.
/// Threads and processes may share it. A damaged entry is a miss, and a folder that cannot be written is no error.
class Cache {
 public:
  /// Values by the hash of their keys.
  using Entries = std::map<std::string, std::string>;

  /// `carried` comes from an engine file, and is looked up before the folder.
  explicit Cache(Entries carried = {}) : carried_(std::move(carried)) {}

  /// The key is any text that covers all that the value depends on.
  std::optional<std::string> find(std::string_view key);
  void store(std::string_view key, std::string value);

  /// What an engine file should carry: the entries that were carried here, found or stored.
  Entries entries() const;
  /// How many lookups the carried entries could not answer.
  int carried_misses() const;

 private:
  mutable std::mutex mutex_;
  Entries carried_;
  int carried_misses_ = 0;
};

}  // namespace fusible
