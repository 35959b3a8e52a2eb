#pragma once

#include <cstdint>
#include <fstream>
#include <string_view>

#include "fusible/error.h"
#include "temporary_folder.h"

namespace fusible {

/// Each target has its own. It may throw Error, and nothing else.
void fuzz(std::string_view bytes);

inline std::filesystem::path write_file(const char* name, std::string_view bytes) {
  static const TemporaryFolder folder;
  std::filesystem::path path = folder.path() / name;
  std::filesystem::remove(path);  // Cutting a file short would wait for the disk.
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

}  // namespace fusible

// NOLINTNEXTLINE(misc-definitions-in-headers): a target is one file.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    fusible::fuzz({reinterpret_cast<const char*>(data), size});
  } catch (const fusible::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer.
  }
  return 0;
}
