#include "cli/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>

#include "base/file.h"
#include "base/tensor.h"

namespace fusible::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";

/// Such as "f4".
std::string type_code(DType dtype) {
  if (dtype == DType::kBool) return "b1";
  // As NumPy writes the types of ml_dtypes.
  if (dtype == DType::kBF16 || is_code(dtype)) return fmt::format("V{}", size_of(dtype));
  const char integer = is_signed_integer(dtype) ? 'i' : 'u';
  return fmt::format("{}{}", is_float(dtype) ? 'f' : integer, size_of(dtype));
}

DType parse_type(std::string_view descr) {
  for (int i = 0; i <= static_cast<int>(DType::kF64); ++i) {
    const auto dtype = static_cast<DType>(i);
    // The file would not say which of the codes it holds.
    if (!descr.empty() && !is_code(dtype) && descr.substr(1) == type_code(dtype)) return dtype;
  }
  fail("the type '{}' is not supported", descr);
}

/// `size` goes down by the bytes that are read.
std::string read_header(std::size_t& size, const ReadBytes& read) {
  // Only a structured type needs more, and a packed file could claim 4 GB.
  constexpr std::uint32_t kLongestHeader = 0xffff;
  const auto take = [&](std::size_t count) {
    require(count <= size, "the file is cut off");
    std::string bytes(count, '\0');
    read(bytes);
    size -= count;
    return bytes;
  };
  require(take(std::min(size, kMagic.size())) == kMagic, "it is not a .npy file");
  const int version = take(2)[0] & 0xff;
  require(1 <= version && version <= 3, "version {} of the .npy format is not supported", version);
  const std::string length_bytes = take(version == 1 ? 2 : 4);
  std::uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  require(length <= kLongestHeader, "its header is longer than the limit of {} bytes", kLongestHeader);
  return take(length);
}

/// The header is a Python dict. This is the text of one value, from after `open` to before one of `close`.
std::string_view find_value(std::string_view header, std::string_view key, char open, std::string_view close) {
  const std::size_t at = header.find(fmt::format("'{}'", key));
  const std::size_t start = at == std::string_view::npos ? at : header.find(open, at + key.size() + 2);
  const std::size_t end = start == std::string_view::npos ? start : header.find_first_of(close, start + 1);
  require(end != std::string_view::npos, "its header has no '{}'", key);
  return header.substr(start + 1, end - start - 1);
}

Shape parse_sizes(std::string_view text) {
  Shape shape;
  for (const char* next = text.begin(); next != text.end();) {
    if (*next == ',' || *next == ' ') {
      ++next;
      continue;
    }
    const auto [end, error] = std::from_chars(next, text.end(), shape.emplace_back());
    require(error == std::errc() && std::ssize(shape) <= kMaxRank, "its header has no shape of rank {} or less",
            kMaxRank);
    next = end;
  }
  return shape;
}

Tensor from_column_major(const Tensor& from) {
  const Tensor to = Tensor::allocate(from.dtype, from.shape);
  const std::size_t size = size_of(to.dtype);
  const int64_t count = to.count();
  for (int64_t source = 0; source < count; ++source) {
    int64_t target = 0;
    int64_t rest = source;
    for (const int64_t extent : to.shape) {
      target = target * extent + rest % extent;
      rest /= extent;
    }
    std::memcpy(to.as<char>() + target * size, from.as<char>() + source * size, size);
  }
  return to;
}

void swap_bytes(const Tensor& tensor) {
  const std::size_t size = size_of(tensor.dtype);
  const char* end = tensor.as<char>() + tensor.bytes();
  for (char* element = tensor.as<char>(); element != end; element += size) std::reverse(element, element + size);
}

}  // namespace

Tensor parse_npy(std::size_t size, const ReadBytes& read, const std::function<void(const Tensor&)>& check) {
  const std::string header = read_header(size, read);
  const std::string_view descr = find_value(header, "descr", '\'', "'");
  const Tensor type{parse_type(descr), parse_sizes(find_value(header, "shape", '(', ")"))};
  const bool is_column_major = find_value(header, "fortran_order", ':', ",}").find("True") != std::string_view::npos;
  const std::size_t bytes = checked_multiply(type.count(), size_of(type.dtype));
  require(bytes <= size, "the file is cut off");
  require(bytes == size, "it has {} bytes after its array", size - bytes);
  if (check) check(type);

  const Tensor tensor = Tensor::allocate(type.dtype, type.shape);
  const std::span data(tensor.as<char>(), bytes);
  read(data);
  if (descr.starts_with('>')) swap_bytes(tensor);
  if (tensor.dtype == DType::kBool) std::ranges::replace_if(data, std::identity(), char{1});
  return is_column_major ? from_column_major(tensor) : tensor;
}

std::string npy_header(const Tensor& tensor) {
  constexpr int64_t kAlignment = 64;
  constexpr int64_t kPrefix = kMagic.size() + 4;
  std::string dict = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{})}}", type_code(tensor.dtype),
                                 fmt::join(tensor.shape, ", "), tensor.shape.size() == 1 ? "," : "");
  dict.resize(round_up(kPrefix + std::ssize(dict) + 1, kAlignment) - kPrefix, ' ');
  dict.back() = '\n';
  const std::string version_and_length{1, 0, static_cast<char>(dict.size()), static_cast<char>(dict.size() >> 8)};
  return std::string(kMagic) + version_and_length + dict;
}

Tensor read_npy(const std::filesystem::path& path) {
  const MappedFile file = map_file(path);
  std::size_t done = 0;
  const auto read = [&](std::span<char> to) { done += file.bytes.copy(to.data(), to.size(), done); };
  return in_context("cannot read " + path.string(), [&] { return parse_npy(file.bytes.size(), read); });
}

}  // namespace fusible::cli
