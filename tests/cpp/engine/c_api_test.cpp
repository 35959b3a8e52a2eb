#include "fusible/c_api.h"

#include <gmock/gmock.h>

#include <array>

#include "fusible/definition.h"
#include "temporary_folder.h"

namespace fusible {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

#define EXPECT_FAILURE(call, cause) \
  EXPECT_EQ(call, FUSIBLE_FAILED);  \
  EXPECT_THAT(fusible_last_error(), HasSubstr(cause))

// picked = table[ids], and negated = -picked.
class CApi : public testing::Test {
 protected:
  CApi() {
    const Definition definition{
        .inputs = {{"table", DType::kF32, {3}}, {"ids", DType::kI64, {"n"}}},
        .nodes = {{"Gather", "pick", {"table", "ids"}, {"picked"}}, {"Neg", "negate", {"picked"}, {"negated"}}},
        .outputs = {"picked", "negated"}};
    compile(inspect(definition), {.device = "cpu"}).save(path_);
    const fusible_options options{.device = "cpu"};
    EXPECT_EQ(fusible_compile(path_.c_str(), &options, &engine_), FUSIBLE_OK);
  }
  ~CApi() override { fusible_engine_free(engine_); }

  TemporaryFolder folder_;
  std::string path_ = folder_.path() / "model.engine";
  fusible_engine* engine_ = nullptr;
  std::array<float, 3> table_{10, 20, 30};
  std::array<int64_t, 2> ids_{2, 0};
  std::array<fusible_tensor, 2> inputs_{
      {{"ids", FUSIBLE_I64, {1, {2}}, ids_.data()}, {"table", FUSIBLE_F32, {1, {3}}, table_.data()}}};
};

TEST_F(CApi, DescribesAnEngine) {
  std::size_t count = 0;
  const fusible_tensor* inputs = fusible_engine_inputs(engine_, &count);
  ASSERT_EQ(count, 2);
  EXPECT_STREQ(inputs[1].name, "ids");
  EXPECT_EQ(inputs[1].dtype, FUSIBLE_I64);
  EXPECT_EQ(inputs[1].shape.sizes[0], -1);
  EXPECT_STREQ(fusible_engine_outputs(engine_, nullptr)[1].name, "negated");
  EXPECT_STREQ(fusible_engine_device(engine_), "cpu");
}

TEST_F(CApi, ResultsAreInTheModelsOrderAndOutliveTheEngine) {
  fusible_results* results = nullptr;
  ASSERT_EQ(fusible_engine_run(engine_, inputs_.data(), inputs_.size(), &results), FUSIBLE_OK);
  fusible_engine_free(std::exchange(engine_, nullptr));
  const fusible_tensor& second = fusible_results_tensors(results, nullptr)[1];
  EXPECT_STREQ(second.name, "negated");
  const auto* values = static_cast<const float*>(second.data);
  EXPECT_THAT(std::vector(values, values + second.shape.sizes[0]), ElementsAre(-30, -10));
  fusible_results_free(results);
}

TEST_F(CApi, AContextFillsTheCallersBuffersAndReportsABadIndex) {
  fusible_context* context = nullptr;
  ASSERT_EQ(fusible_context_create(engine_, &context), FUSIBLE_OK);
  std::array<float, 2> picked{}, negated{};
  const std::array<const void*, 2> sources{table_.data(), ids_.data()};
  const std::array<void*, 2> targets{picked.data(), negated.data()};
  EXPECT_FAILURE(fusible_context_enqueue(context, sources.data(), targets.data(), nullptr), "prepare");

  const std::array shapes{inputs_[1].shape, inputs_[0].shape};
  std::array<fusible_shape, 2> output_shapes{};
  ASSERT_EQ(fusible_context_prepare(context, shapes.data(), output_shapes.data()), FUSIBLE_OK);
  EXPECT_EQ(output_shapes[1].sizes[0], 2);
  for (const int64_t id : {3, 1}) {
    ids_[0] = id;
    ASSERT_EQ(fusible_context_enqueue(context, sources.data(), targets.data(), nullptr), FUSIBLE_OK);
    EXPECT_EQ(fusible_context_synchronize(context, nullptr), id < 3 ? FUSIBLE_OK : FUSIBLE_FAILED);
  }
  EXPECT_THAT(picked, ElementsAre(20, 10));
  fusible_context_free(context);
}

TEST_F(CApi, AFailureNamesItsCauseAndGivesNoHandle) {
  fusible_engine* engine = engine_;
  EXPECT_FAILURE(fusible_compile("absent.onnx", nullptr, &engine), "absent.onnx");
  EXPECT_EQ(engine, nullptr);
  EXPECT_FAILURE(fusible_compile(nullptr, nullptr, &engine), "the path is null");
  EXPECT_FAILURE(fusible_engine_save(engine, path_.c_str()), "the engine is null");

  fusible_results* results = nullptr;
  EXPECT_FAILURE(fusible_engine_run(engine_, inputs_.data(), 1, &results), "'table'");
  inputs_[0].data = nullptr;
  EXPECT_FAILURE(fusible_engine_run(engine_, inputs_.data(), 2, &results), "the data of input 'ids' is null");
  inputs_[0].shape.rank = 17;
  EXPECT_FAILURE(fusible_engine_run(engine_, inputs_.data(), 2, &results), "limit of 16");
}

}  // namespace
}  // namespace fusible
