#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

#include "base/error.h"

namespace fusible {
namespace {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

void check(bool succeeded, std::string_view action, const std::filesystem::path& path) {
  if (!succeeded) fail("cannot {} {}: {}", action, path.string(), std::generic_category().message(errno));
}

}  // namespace

MappedFile map_file(const std::filesystem::path& path) {
  struct stat status{};
  check(stat(path.c_str(), &status) == 0, "read", path);
  require(S_ISREG(status.st_mode), "cannot read {}: it is {}", path.string(),
          S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  const File file(std::fopen(path.c_str(), "rbe"), std::fclose);
  check(file && fstat(fileno(file.get()), &status) == 0, "read", path);
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return {};
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  check(data != MAP_FAILED, "read", path);
  return {{static_cast<const char*>(data), size}, {data, [size](void* mapped) { munmap(mapped, size); }}};
}

void replace_file(const std::filesystem::path& path, std::span<const std::string_view> pieces, Sync sync) {
  std::filesystem::path draft = path;
  draft += fmt::format(".{:08x}.part", std::random_device()());
  const File file(std::fopen(draft.c_str(), "wbxe"), std::fclose);
  check(file != nullptr, "write", path);
  try {
    for (const std::string_view piece : pieces) {
      check(piece.empty() || std::fwrite(piece.data(), piece.size(), 1, file.get()) == 1, "write", path);
    }
    check(std::fflush(file.get()) == 0 && (sync == Sync::kNo || fsync(fileno(file.get())) == 0), "write", path);
    check(std::rename(draft.c_str(), path.c_str()) == 0, "write", path);
  } catch (const Error&) {
    unlink(draft.c_str());
    throw;
  }
}

}  // namespace fusible
