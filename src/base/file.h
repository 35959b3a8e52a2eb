#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace fusible {

/// A file's bytes, read-only.
struct MappedFile {
  std::string_view bytes;
  /// Keeps `bytes` mapped.
  std::shared_ptr<void> owner;
};

MappedFile map_file(const std::filesystem::path& path);
/// The bytes in aligned memory of their own.
MappedFile copy_of(std::string_view bytes);

/// Whether a write waits for the disk. Without that, a power cut may leave the new file damaged.
enum class Sync : bool { kNo, kYes };

/// Who may read a new file.
enum class Readers : bool { kAsUmaskSays, kOwner };

/// Writes the pieces, in order, beside `path` and renames the result: a failure leaves an existing file whole.
/// Links to it and its permissions stay. A device or a pipe, such as /dev/null, is written into.
void replace_file(const std::filesystem::path& path, std::span<const std::string_view> pieces, Sync sync = Sync::kYes,
                  Readers readers = Readers::kAsUmaskSays);

}  // namespace fusible
