#include "onnx/external_data.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/foreign_files.h"

namespace fusible::onnx {
namespace {

namespace fs = std::filesystem;

fs::path real_path(const fs::path& path) {
  std::error_code error;
  fs::path real = fs::canonical(path, error);
  require(!error, "cannot read its external data {}: {}", path.string(), error.message());
  return real;
}

bool is_within(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

// A Hugging Face cache keeps REPOSITORY/snapshots/REVISION/... as links into REPOSITORY/blobs.
bool is_blob_of_snapshot(const fs::path& file, fs::path folder) {
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    if (folder.filename() == "snapshots" && is_within(file, folder.parent_path() / "blobs")) return true;
  }
  return false;
}

std::size_t read_number(const ExternalData::Entries& entries, std::string_view key, std::size_t absent) {
  const auto found = entries.find(key);
  if (found == entries.end()) return absent;
  const std::string_view text = found->second;
  std::size_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  require(error == std::errc() && end == text.end(), "the {} of its external data, '{}', is not a count of bytes", key,
          text);
  return number;
}

}  // namespace

MappedFile copy_or_map(const fs::path& path, std::size_t& budget) {
  MappedFile file = map_file(path);
  const std::size_t size = file.bytes.size();
  if (size > budget) return file;
  budget -= size;
  return copy_of(file.bytes);
}

fs::path ExternalData::resolve(std::string_view location) const {
  const fs::path relative = fs::path(location).lexically_normal();
  require(relative.is_relative() && !is_within(relative, ".."), "its external data '{}' is outside the model's folder",
          location);
  const fs::path folder = real_path(folder_);
  fs::path file = real_path(folder / relative);
  require(is_within(file, folder) || is_blob_of_snapshot(file, folder),
          "its external data '{}' is a link to {}, outside the model's folder", location, file.string());
  return file;
}

MappedFile ExternalData::find(const Entries& entries, std::size_t size) {
  const auto named = entries.find("location");
  require(named != entries.end() && !named->second.empty(), "its external data has no location");
  const std::string_view location = named->second;
  if (!files_.contains(location)) files_.emplace(location, copy_or_map(resolve(location), copy_budget_));
  const auto& [bytes, owner] = files_.at(location);

  const std::size_t offset = read_number(entries, "offset", 0);
  const std::size_t length = read_number(entries, "length", size);
  require(length == size, "its external data has a length of {} bytes, but its shape needs {}", length, size);
  require(!is_lfs_pointer(bytes), "its external data '{}' is {}", location, identify_foreign_file(bytes).value_or(""));
  require(offset <= bytes.size() && size <= bytes.size() - offset,
          "its external data '{}' is cut off: it has {} bytes, and {} are needed from offset {}", location,
          bytes.size(), size, offset);
  return {bytes.substr(offset, size), owner};
}

}  // namespace fusible::onnx
