#include "engine/file.h"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <fstream>

#include "base/file.h"
#include "base/hash.h"
#include "ops/ops.h"
#include "temporary_folder.h"

namespace fusible {
namespace {

using testing::HasSubstr;

const std::string kOddName("a\"\\\n\xff\0z", 7);

Model make_model() {
  const Tensor weight = Tensor::allocate(DType::kF32, {3});
  for (int i = 0; i < 3; ++i) weight.as<float>()[i] = 1.5F + static_cast<float>(i);
  Model model{.precision = Precision::kStrict,
              .shapes = {{kOddName, {{1}, {2}, {8}}}},
              .target = "a100",
              .built_on = "h100",
              .cache = {{hash_of("key"), kOddName}, {hash_of("empty"), ""}}};
  Graph& graph = model.graph;
  graph.symbols = {kOddName};
  graph.inputs = {{kOddName, graph.add(ops::Input{{DType::kF32, {Dim::symbol(0)}}})}};
  graph.outputs = {{"w", graph.add(ops::Constant{kOddName, weight})},
                   {"same", graph.add(ops::Constant{"same", weight})},
                   {"none", graph.add(ops::Constant{"none", Tensor::allocate(DType::kI64, {0, 2})})}};
  return model;
}

class EngineFile : public testing::Test {
 protected:
  EngineFile() {
    write_engine_file(path_, make_model());
    bytes_ = map_file(path_).bytes;
  }

  std::string refusal(const std::string& bytes) const {
    std::ofstream(path_, std::ios::binary) << bytes;
    try {
      read_engine_file(path_);
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  }

  // With a checksum that fits the edit.
  std::string edited(std::string_view from, std::string_view to) const {
    std::string bytes = bytes_.substr(0, bytes_.size() - kHashSize);
    bytes.replace(bytes.find(from), from.size(), to);
    return bytes + hash_of(bytes);
  }

  TemporaryFolder folder_;
  std::filesystem::path path_ = folder_.path() / "model.engine";
  std::string bytes_;
};

TEST_F(EngineFile, KeepsTheGraphAndItsOptions) {
  EXPECT_TRUE(is_engine_file(path_));
  const Model model = read_engine_file(path_);
  EXPECT_EQ(print_graph(model.graph).text, print_graph(make_model().graph).text);
  EXPECT_EQ(model.precision, Precision::kStrict);
  EXPECT_EQ(model.target, "a100");
  EXPECT_EQ(model.built_on, "h100");
  EXPECT_EQ(model.cache, make_model().cache);
  const auto& [least, usual, most] = model.shapes.at(kOddName);
  EXPECT_EQ((std::vector{least, usual, most}), (std::vector<Shape>{{1}, {2}, {8}}));
}

TEST_F(EngineFile, MapsWeightsAlignedAndOnceAndKeepsThemWhenReplaced) {
  const std::vector<Tensor> tensors = print_graph(read_engine_file(path_).graph).tensors;
  write_engine_file(path_, {});
  EXPECT_THAT(std::vector(tensors[0].as<float>(), tensors[0].as<float>() + 3), testing::ElementsAre(1.5, 2.5, 3.5));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(tensors[0].data) % 64, 0);
  EXPECT_EQ(tensors[0].data, tensors[1].data);
  EXPECT_EQ(tensors[2].shape, (Shape{0, 2}));
}

TEST_F(EngineFile, StaysWholeWhenASaveFails) {
  const auto save_to_a_full_disk = [&] {
    const rlimit limit{.rlim_cur = bytes_.size() / 2, .rlim_max = bytes_.size() / 2};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &limit);
    try {
      write_engine_file(path_, make_model());
    } catch (const Error& error) {
      std::fputs(error.what(), stderr);
      _exit(1);
    }
  };
  EXPECT_EXIT(save_to_a_full_disk(), testing::ExitedWithCode(1), "cannot write .*model.engine: File too large");
  EXPECT_EQ(map_file(path_).bytes, bytes_);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_.path()), {}), 1);
}

TEST_F(EngineFile, NamesAPlaceThatCannotBeWritten) {
  EXPECT_THAT([&] { write_engine_file(folder_.path() / "absent/model.engine", {}); },
              testing::ThrowsMessage<Error>(HasSubstr("absent/model.engine: No such file")));
  std::filesystem::create_directory(folder_.path() / "folder");
  EXPECT_THAT([&] { write_engine_file(folder_.path() / "folder", {}); },
              testing::ThrowsMessage<Error>(HasSubstr("folder: Is a directory")));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_.path()), {}), 2);
}

TEST_F(EngineFile, RefusesEveryCut) {
  for (std::size_t size = 1; size < bytes_.size(); ++size) {
    ASSERT_THAT(refusal(bytes_.substr(0, size)), HasSubstr("is cut off")) << size;
  }
}

TEST_F(EngineFile, RefusesEveryChangedByte) {
  constexpr std::size_t kMagicVersionAndSize = 24;
  for (std::size_t i = 0; i < bytes_.size(); ++i) {
    std::string bytes = bytes_;
    bytes[i] ^= 0x10;
    ASSERT_THAT(refusal(bytes), HasSubstr(i < kMagicVersionAndSize ? "engine file" : "is damaged")) << i;
  }
  EXPECT_THAT(refusal(bytes_ + "x"), HasSubstr("is damaged"));
}

TEST_F(EngineFile, RefusesALaterVersion) {
  EXPECT_THAT(refusal(edited("FUSIBLE\1", "FUSIBLE\2")), HasSubstr("has format version 2"));
}

TEST_F(EngineFile, RefusesAHeaderThatDisagreesWithItsData) {
  EXPECT_THAT(refusal(edited("\"shape\":[3]", "\"shape\":[9]")), HasSubstr("shape [9] has 12 bytes"));
  EXPECT_THAT(refusal(edited("\"graph\":[0", "\"graph\":[1")), HasSubstr("has no blob"));
  EXPECT_THAT(refusal(edited("\"graph\"", "\"other\"")), HasSubstr("is malformed"));
}

TEST_F(EngineFile, RefusesAnotherKindOfFile) {
  for (const char* bytes : {"", "\x08\x07 an ONNX model"}) {
    EXPECT_THAT(refusal(bytes), HasSubstr("is not a fusible engine file"));
    EXPECT_FALSE(is_engine_file(path_));
  }
}

}  // namespace
}  // namespace fusible
