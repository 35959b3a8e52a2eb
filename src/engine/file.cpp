#include "engine/file.h"

#include <array>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/file.h"
#include "base/hash.h"
#include "engine/state.h"
#include "fusible/inspect.h"
#include "fusible/serialize.h"
#include "ops/ops.h"

namespace fusible {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "engine files hold little-endian numbers");

// No ONNX file starts with this byte: it would be a protobuf field that a model does not have.
constexpr std::string_view kMagic = "\211FUSIBLE";
constexpr std::uint64_t kVersion = 1;
// Enough for any vector load.
constexpr int64_t kAlignment = 64;
// In the order of the enum.
constexpr std::array<std::string_view, 4> kPrecisions{"auto", "strict", "fast", "fp8"};

// What follows the magic.
struct Preamble {
  std::uint64_t version = kVersion;
  std::uint64_t file_size = 0;
  std::uint64_t header_size = 0;
};

constexpr std::size_t kHeaderStart = kMagic.size() + sizeof(Preamble);

std::string_view padding_after(std::size_t size) {
  static constexpr std::array<char, kAlignment> kZeros{};
  return {kZeros.data(), (kAlignment - size % kAlignment) % kAlignment};
}

// The aligned runs of bytes after the header, which refers to each as [offset, size].
class BlobWriter {
 public:
  // `bytes` must outlive the writer. A weight that several nodes share is written once.
  Json add(std::string_view bytes) {
    const auto [entry, is_new] = offsets_.try_emplace({bytes.data(), bytes.size()}, size_);
    if (is_new) {
      pieces_.insert(pieces_.end(), {bytes, padding_after(bytes.size())});
      size_ += bytes.size() + pieces_.back().size();
    }
    return {entry->second, bytes.size()};
  }

  const std::vector<std::string_view>& pieces() const { return pieces_; }
  std::size_t size() const { return size_; }

 private:
  std::map<std::pair<const void*, std::size_t>, std::size_t> offsets_;
  std::vector<std::string_view> pieces_;
  std::size_t size_ = 0;
};

using NameMap = std::map<std::string, std::string>;

Json describe_names(const NameMap& names, BlobWriter& blobs) {
  Json pairs = Json::array();
  for (const auto& [name, text] : names) pairs.push_back(Json::array({blobs.add(name), blobs.add(text)}));
  return pairs;
}

// JSON holds only UTF-8, so names from the model are blobs.
Json describe(const Model& model, const GraphText& graph, BlobWriter& blobs) {
  Json header{{"precision", kPrecisions.at(static_cast<std::size_t>(model.precision))},
              {"target", model.target},
              {"built_on", model.built_on},
              {"graph", blobs.add(graph.text)},
              {"shapes", Json::array()},
              {"tensors", Json::array()},
              {"weights", Json::array()},
              {"layers", describe_names(model.origins.layers, blobs)},
              {"dropped", describe_names(model.origins.dropped, blobs)},
              {"cache", Json::object()}};
  for (const auto& [input, range] : model.shapes) {
    header["shapes"].push_back(
        {{"input", blobs.add(input)}, {"least", range.least}, {"usual", range.usual}, {"most", range.most}});
  }
  for (const Tensor& tensor : graph.tensors) {
    header["tensors"].push_back({{"dtype", name_of(tensor.dtype)},
                                 {"shape", tensor.shape},
                                 {"data", blobs.add({tensor.as<char>(), tensor.bytes()})}});
  }
  for (const std::string& name : model.weights) header["weights"].push_back(blobs.add(name));
  for (const auto& [name, value] : model.cache) header["cache"][name] = blobs.add(value);
  return header;
}

std::string_view find_blob(const MappedFile& blobs, const Json& place) {
  const auto [offset, size] = place.get<std::pair<std::size_t, std::size_t>>();
  require(offset % kAlignment == 0 && offset <= blobs.bytes.size() && size <= blobs.bytes.size() - offset,
          "it has no blob of {} bytes at offset {}", size, offset);
  return blobs.bytes.substr(offset, size);
}

Tensor map_tensor(const MappedFile& blobs, const Json& entry) {
  const auto dtype = find_dtype(entry.at("dtype").get<std::string>());
  if (!dtype) fail("a tensor has the unknown type {}", entry.at("dtype").dump());
  const std::string_view data = find_blob(blobs, entry.at("data"));
  Tensor tensor{*dtype, entry.at("shape").get<Shape>(), const_cast<char*>(data.data()), {}, blobs.owner};
  require(checked_multiply(tensor.count(), static_cast<int64_t>(size_of(*dtype))) == std::ssize(data),
          "a {} tensor of shape {} has {} bytes", name_of(*dtype), to_string(tensor.shape), data.size());
  return tensor;
}

NameMap read_names(const MappedFile& blobs, const Json& header, const char* key) {
  NameMap names;
  for (const Json& pair : header.value(key, Json::array()))
    names.emplace(find_blob(blobs, pair.at(0)), find_blob(blobs, pair.at(1)));
  return names;
}

Model read_model(const Json& header, const MappedFile& blobs) {
  GraphText graph{std::string(find_blob(blobs, header.at("graph")))};
  for (const Json& entry : header.at("tensors")) graph.tensors.push_back(map_tensor(blobs, entry));
  const auto* precision = std::ranges::find(kPrecisions, header.at("precision").get<std::string>());
  require(precision != kPrecisions.end(), "it has the unknown precision {}", header.at("precision").dump());
  Model model{.graph = parse_graph(graph),
              .precision = static_cast<Precision>(precision - kPrecisions.begin()),
              .target = header.at("target"),
              .built_on = header.at("built_on"),
              .origins = {read_names(blobs, header, "layers"), read_names(blobs, header, "dropped")}};
  for (const Json& entry : header.at("shapes")) {
    model.shapes[std::string(find_blob(blobs, entry.at("input")))] = {
        entry.at("least").get<Shape>(), entry.at("usual").get<Shape>(), entry.at("most").get<Shape>()};
  }
  for (const Json& name : header.at("weights")) model.weights.emplace(find_blob(blobs, name));
  for (const auto& entry : header.at("cache").items()) model.cache[entry.key()] = find_blob(blobs, entry.value());
  return model;
}

// A file that is cut off within the magic counts too.
bool has_magic(std::string_view bytes) { return !bytes.empty() && kMagic.starts_with(bytes.substr(0, kMagic.size())); }

Preamble verify(std::string_view bytes, const std::string& path) {
  require(has_magic(bytes), "{} is not a fusible engine file", path);
  require(bytes.size() >= kHeaderStart + kHashSize, "the engine file {} is cut off: it has only {} bytes", path,
          bytes.size());
  Preamble preamble;
  std::memcpy(&preamble, bytes.data() + kMagic.size(), sizeof preamble);
  require(preamble.version <= kVersion,
          "the engine file {} has format version {}, but this release reads only up to version {}: "
          "upgrade fusible, or build the engine again",
          path, preamble.version, kVersion);
  require(bytes.size() >= preamble.file_size, "the engine file {} is cut off: it has {} of its {} bytes", path,
          bytes.size(), preamble.file_size);
  require(bytes.ends_with(hash_of(bytes.substr(0, bytes.size() - kHashSize))),
          "the engine file {} is damaged: its checksum does not match", path);
  return preamble;
}

Model parse_engine(const MappedFile& file, const std::string& path) {
  const Preamble preamble = verify(file.bytes, path);
  try {
    const std::string_view header = file.bytes.substr(kHeaderStart, preamble.header_size);
    const std::size_t header_end = kHeaderStart + header.size();
    return read_model(Json::parse(header),
                      {file.bytes.substr(header_end + padding_after(header_end).size()), file.owner});
  } catch (const std::exception& error) {
    fail("the engine file {} is malformed: {}", path, error.what());
  }
}

// The pieces last only while `write` runs.
void print_engine(const Model& model, const std::function<void(std::span<const std::string_view>)>& write) {
  const GraphText graph = print_graph(model.graph);
  BlobWriter blobs;
  const std::string header = describe(model, graph, blobs).dump();
  const std::string_view padding = padding_after(kHeaderStart + header.size());
  const auto preamble = std::bit_cast<std::array<char, sizeof(Preamble)>>(
      Preamble{.file_size = kHeaderStart + header.size() + padding.size() + blobs.size() + kHashSize,
               .header_size = header.size()});
  std::vector<std::string_view> pieces{kMagic, {preamble.data(), preamble.size()}, header, padding};
  pieces.insert(pieces.end(), blobs.pieces().begin(), blobs.pieces().end());
  const std::string checksum = hash_of(pieces);
  pieces.emplace_back(checksum);
  write(pieces);
}

}  // namespace

bool is_engine_file(const std::filesystem::path& path) { return has_magic(map_file(path).bytes); }

Model read_engine_file(const std::filesystem::path& path) { return parse_engine(map_file(path), path.string()); }

void write_engine_file(const std::filesystem::path& path, const Model& model) {
  print_engine(model, [&](auto pieces) { replace_file(path, pieces); });
}

std::string serialize(const Engine& engine) {
  std::string bytes;
  print_engine(model_of(engine), [&](auto pieces) {
    bytes.reserve(std::transform_reduce(pieces.begin(), pieces.end(), 0UL, std::plus(), std::ranges::size));
    for (const std::string_view piece : pieces) bytes += piece;
  });
  return bytes;
}

Engine deserialize(std::string_view bytes, const Options& options) {
  const auto model = std::make_shared<const Model>(parse_engine(copy_of(bytes), "in memory"));
  return compile(ModelInfo{.is_engine = true, .model = model}, options);
}

}  // namespace fusible
