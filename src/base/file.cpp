#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

#include "base/tensor.h"

namespace fusible {
namespace {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

void check(bool succeeded, std::string_view action, const std::filesystem::path& path) {
  if (!succeeded) fail("cannot {} {}: {}", action, path.string(), std::generic_category().message(errno));
}

void write_pieces(std::FILE* file, std::span<const std::string_view> pieces, const std::filesystem::path& path) {
  for (const std::string_view piece : pieces) {
    check(piece.empty() || std::fwrite(piece.data(), piece.size(), 1, file) == 1, "write", path);
  }
  check(std::fflush(file) == 0, "write", path);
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

MappedFile copy_of(std::string_view bytes) {
  const auto copy = std::static_pointer_cast<char>(allocate_host(bytes.size()));
  bytes.copy(copy.get(), bytes.size());
  return {{copy.get(), bytes.size()}, copy};
}

void replace_file(const std::filesystem::path& path, std::span<const std::string_view> pieces, Sync sync,
                  Readers readers) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    const File stream(std::fopen(path.c_str(), "wbe"), std::fclose);
    check(stream != nullptr, "write", path);
    write_pieces(stream.get(), pieces, path);
    return;
  }
  std::error_code error;
  const std::filesystem::path place = exists ? canonical(path, error) : path;
  require(!error, "cannot write {}: {}", path.string(), error.message());
  std::filesystem::path draft = place;
  draft += fmt::format(".{:08x}.part", std::random_device()());
  const File file(std::fopen(draft.c_str(), "wbxe"), std::fclose);
  check(file != nullptr, "write", path);
  if (exists) fchmod(fileno(file.get()), old.st_mode & ACCESSPERMS);  // Some file systems have no modes.
  if (readers == Readers::kOwner) fchmod(fileno(file.get()), S_IRUSR | S_IWUSR);
  try {
    write_pieces(file.get(), pieces, path);
    check(sync == Sync::kNo || fsync(fileno(file.get())) == 0, "write", path);
    check(std::rename(draft.c_str(), place.c_str()) == 0, "write", path);
  } catch (const Error&) {
    unlink(draft.c_str());
    throw;
  }
}

}  // namespace fusible
