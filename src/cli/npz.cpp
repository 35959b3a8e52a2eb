#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <system_error>

#include "base/file.h"
#include "base/tensor.h"
#include "cli/npy.h"

namespace fusible::cli {
namespace {

constexpr std::string_view kSuffix = ".npy";
// minizip counts the bytes of one call in an int.
constexpr std::size_t kChunk = 1 << 30;

void check_read(bool succeeded) { require(succeeded, "it is damaged, or not a .npz file"); }

void check_write(bool succeeded) {
  if (!succeeded) fail("{}", std::generic_category().message(errno));
}

void read_bytes(unzFile archive, std::span<char> to) {
  while (!to.empty()) {
    const int count = unzReadCurrentFile(archive, to.data(), std::min(to.size(), kChunk));
    check_read(count > 0);
    to = to.subspan(count);
  }
}

void read_entry(unzFile archive, const CheckArray& check, NamedTensors& tensors) {
  unz_file_info64 info{};
  check_read(unzGetCurrentFileInfo64(archive, &info, nullptr, 0, nullptr, 0, nullptr, 0) == UNZ_OK);
  std::string name(info.size_filename, '\0');
  check_read(unzGetCurrentFileInfo64(archive, &info, name.data(), name.size(), nullptr, 0, nullptr, 0) == UNZ_OK);
  if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
  require(!tensors.contains(name), "it has two arrays named '{}'", name);

  check_read(unzOpenCurrentFile(archive) == UNZ_OK);
  tensors[name] = in_context(name, [&] {
    return parse_npy(info.uncompressed_size, std::bind_front(read_bytes, archive), std::bind_front(check, name));
  });
  check_read(unzCloseCurrentFile(archive) == UNZ_OK);  // This compares the checksum.
}

/// minizip writes here first, so that the file on the disk is replaced whole or not at all.
class MemoryFile {
 public:
  MemoryFile() = default;
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { std::free(data_); }

  zipFile create_archive() {
    zlib_filefunc64_def functions;
    fill_fopen64_filefunc(&functions);
    functions.opaque = this;
    functions.zopen64_file = [](void* opaque, const void*, int) -> void* {
      auto* self = static_cast<MemoryFile*>(opaque);
      return open_memstream(&self->data_, &self->size_);
    };
    return zipOpen2_64("", APPEND_STATUS_CREATE, nullptr, &functions);
  }

  /// Once the archive is closed.
  std::string_view bytes() const { return {data_, size_}; }

 private:
  char* data_ = nullptr;
  std::size_t size_ = 0;
};

void write_bytes(zipFile archive, std::string_view bytes) {
  for (std::size_t done = 0; done < bytes.size(); done += kChunk) {
    check_write(zipWriteInFileInZip(archive, bytes.data() + done, std::min(bytes.size() - done, kChunk)) == ZIP_OK);
  }
}

void write_entry(zipFile archive, const std::string& name, const Tensor& tensor) {
  constexpr int kStored = 0;
  constexpr int kUtf8Name = 1 << 11;
  const std::string file = name + std::string(kSuffix);
  check_write(zipOpenNewFileInZip4_64(archive, file.c_str(), nullptr, nullptr, 0, nullptr, 0, nullptr, kStored, 0, 0, 0,
                                      0, 0, nullptr, 0, 0, kUtf8Name, /*zip64=*/1) == ZIP_OK);
  write_bytes(archive, npy_header(tensor));
  write_bytes(archive, {tensor.as<const char>(), tensor.bytes()});
  check_write(zipCloseFileInZip(archive) == ZIP_OK);
}

}  // namespace

NamedTensors read_npz(const std::filesystem::path& path, const CheckArray& check) {
  map_file(path);  // It says why a file cannot be opened, which minizip does not.
  return in_context("cannot read " + path.string(), [&] {
    const std::unique_ptr<void, decltype(&unzClose)> archive(unzOpen64(path.c_str()), unzClose);
    check_read(archive != nullptr);
    NamedTensors tensors;
    int status = unzGoToFirstFile(archive.get());
    for (; status == UNZ_OK; status = unzGoToNextFile(archive.get())) read_entry(archive.get(), check, tensors);
    check_read(status == UNZ_END_OF_LIST_OF_FILE);
    return tensors;
  });
}

void write_npz(const std::filesystem::path& path, const NamedTensors& tensors) {
  MemoryFile memory;
  in_context("cannot write " + path.string(), [&] {
    const auto close = [](zipFile archive) { return zipClose(archive, nullptr); };
    std::unique_ptr<void, decltype(close)> archive(memory.create_archive(), close);
    check_write(archive != nullptr);
    for (const auto& [name, tensor] : tensors) write_entry(archive.get(), name, tensor);
    check_write(close(archive.release()) == ZIP_OK);
  });
  replace_file(path, std::array{memory.bytes()}, Sync::kNo);
}

}  // namespace fusible::cli
