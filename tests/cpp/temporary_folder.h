#pragma once

#include <filesystem>
#include <random>
#include <string>

namespace fusible {

/// A new folder, removed with all that it holds at the end of the scope.
class TemporaryFolder {
 public:
  TemporaryFolder() { std::filesystem::create_directory(path_); }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { std::filesystem::remove_all(path_); }

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_ =
      std::filesystem::temp_directory_path() / ("fusible-test-" + std::to_string(std::random_device()()));
};

}  // namespace fusible
