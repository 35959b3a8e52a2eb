#include "base/foreign_files.h"

#include <algorithm>
#include <array>

namespace fusible {
namespace {

struct Signature {
  std::size_t offset;
  std::string_view bytes, meaning;
};

constexpr std::string_view kLfsPointer = "version https://git-lfs";
constexpr std::string_view kPlan = "a TensorRT plan, which only TensorRT can run; give the ONNX file it was built from";
constexpr std::string_view kPickle =
    "a pickle, such as an old PyTorch checkpoint; export the module with torch.onnx.export";
constexpr auto kSignatures = std::to_array<Signature>({
    {0, kLfsPointer, "a Git LFS pointer; fetch the real file with `git lfs pull`"},
    {0, "PK\x03\x04", "a zip archive, such as a PyTorch checkpoint; export the module with torch.onnx.export"},
    {0, "\x80\x02", kPickle},
    {0, "\x80\x03", kPickle},
    {0, "\x80\x04", kPickle},
    {0, "\x80\x05", kPickle},
    {0, "ptrt", kPlan},
    {0, "ftrt", kPlan},
    {0, "\x93NUMPY", "a NumPy array"},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model"},
    {0, "\x1f\x8b", "a gzip archive; unpack it first"},
    {0, "GGUF", "a GGUF file, which holds weights and no graph"},
    {4, "ORTM", "in ONNX Runtime's own format; give the ONNX file it was made from"},
    {4, "TFL3", "a TensorFlow Lite model"},
    {8, "{\"", "a safetensors file, which holds weights and no graph"},
});

}  // namespace

std::optional<std::string_view> identify_foreign_file(std::string_view bytes) {
  for (const auto& [offset, start, meaning] : kSignatures) {
    if (bytes.substr(std::min(offset, bytes.size())).starts_with(start)) return meaning;
  }
  return std::nullopt;
}

bool is_lfs_pointer(std::string_view bytes) { return bytes.starts_with(kLfsPointer); }

}  // namespace fusible
