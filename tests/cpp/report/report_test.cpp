#include "fusible/report.h"

#include <gmock/gmock.h>

#include "compile/describe.h"
#include "fusible/compare.h"
#include "report/json.h"
#include "report/rows.h"

namespace fusible {
namespace {

PlanReport make_plan() {
  return {.target = "h100",
          .parameters = 1234,
          .flops = 3.2e9,
          .predicted_us = 124.5,
          .workspace_bytes = 999'999,
          .weight_bytes = 4936,
          .steps = {{"lstm",
                     "rnn",
                     "sig",
                     "fp16",
                     "cluster rows=8",
                     {"/LSTM"},
                     3.2e9,
                     5.2e7,
                     122,
                     "latency",
                     {"why"},
                     "/LSTM",
                     {"tanh"},
                     {},
                     60},
                    {"relu", "pointwise", "sig2", "fp32", "", {"/Relu"}, 12, 96, 2.5, "memory", {}}},
          .removed = {{"a view", {"a", "b", "c", "d", "e", "f", "g", "h"}}}};
}

// Three layers of a product and a copy, as measured.
PlanReport make_profile() {
  PlanReport plan{.target = "h100", .measured_us = 60, .runs = 10, .device_name = "card"};
  for (const std::string block : {"/h.9", "/h.10", "/h.11"}) {
    plan.steps.push_back({.name = "copy", .kind = "copy", .signature = "c", .layer = block, .measured_us = 4});
    plan.steps.push_back({.name = "product",
                          .kind = "gemm",
                          .signature = "p",
                          .layer = block + "/fc1",
                          .limit_us = 8,
                          .measured_us = 16});
  }
  return plan;
}

TEST(Report, JsonHasEveryField) {
  PlanReport plan = make_plan();
  plan.steps.pop_back();
  auto json = nlohmann::json::parse(to_json(plan));
  EXPECT_EQ(json["groups"][2], nlohmann::json::parse(R"({"name": "recurrence", "steps": 1, "time_us": 122})"));
  json.erase("groups");
  EXPECT_EQ(json, nlohmann::json::parse(R"({
    "target": "h100", "parameters": 1234, "flops": 3.2e9, "predicted_us": 124.5, "is_estimate": false,
    "workspace_bytes": 999999, "weight_bytes": 4936, "flops_per_us": 0, "bytes_per_us": 0,
    "steps": [{"name": "lstm", "kind": "rnn", "signature": "sig", "precision": "fp16", "kernel": "cluster rows=8",
               "sources": ["/LSTM"], "flops": 3.2e9, "bytes": 5.2e7, "predicted_us": 122, "bound": "latency",
               "notes": ["why"], "layer": "/LSTM", "fused": ["tanh"], "after": [], "dependent_steps": 60, "limit_us": 0}],
    "removed": [{"reason": "a view", "sources": ["a", "b", "c", "d", "e", "f", "g", "h"]}]})"));
}

TEST(Report, JsonReadsBackWhole) {
  for (const PlanReport& plan : {make_plan(), make_profile()}) {
    EXPECT_EQ(to_json(report::parse_plan(report::describe(plan))), to_json(plan));
  }
}

TEST(Report, TextIsAnAlignedTable) {
  EXPECT_EQ(to_text(make_plan()), R"(Plan for h100: 2 steps, 3.20 GFLOP, 124.5 us predicted
1234 parameters, 4.94 kB of weights, 1.00 MB of workspace
The slowest step is /LSTM: lstm, at 122.0 us, or 98.0% of the time.

#  share  predicted  bound          work  traffic  dependent  kind       precision  step  layer
1  98.0%   122.0 us  latency  3.20 GFLOP  52.0 MB         60  rnn        fp16       lstm  /LSTM
2   2.0%     2.5 us  memory      12 FLOP     96 B             pointwise  fp32       relu

share      time  steps  spent on
98.0%  122.0 us      1  recurrence
 2.0%    2.5 us      1  norms, activations and the rest

Step 1: lstm
    kernel  cluster rows=8
    from    /LSTM
    fused   tanh
    note    why

Step 2: relu
    from    /Relu

Removed, at no cost:
    a view: a, b, c, d, e, f and 2 more
)");
}

TEST(Report, AProfileFoldsRepeatedLayersAndPutsTheSlowestFirst) {
  EXPECT_THAT(to_text(make_profile()), testing::HasSubstr(R"(
2     x3  80.0%   16.0 us     0.0 us     50.0%  0 FLOP      0 B  gemm  product  /h.{9..11}/fc1
1     x3  20.0%    4.0 us     0.0 us            0 FLOP      0 B  copy  copy     /h.{9..11}
)"));
}

TEST(Report, AFoldedRowNamesOnlyItsOwnLayers) {
  const auto fold = [](std::initializer_list<const char*> layers) {
    PlanReport plan;
    for (const char* layer : layers) plan.steps.push_back({.layer = layer});
    const std::vector<report::Row> rows = report::fold_steps(plan);
    EXPECT_EQ(rows.size(), 1);
    return rows[0].layer;
  };
  EXPECT_EQ(fold({"/h.8", "/h.9", "/h.10", "/h.12"}), "/h.{8..10,12}");
  EXPECT_EQ(fold({"/s.0/l.1", "/s.0/l.2", "/s.1/l.0"}), "/s.{0..1}/l.{0..2}");
  EXPECT_EQ(fold({"Add_5", "Add_28", "Add_49", "Add_100"}), "Add_{5..100}");
  EXPECT_EQ(fold({"/LSTM", "/LSTM_1", "/LSTM_2"}), "/LSTM .. /LSTM_2");
}

TEST(Report, WhatLayersShareDoesNotNameThem) {
  const PlanReport plan{.steps = {{.kind = "attention", .sources = {"/h.0/Where", "/h.0/Softmax"}},
                                  {.kind = "attention", .sources = {"/h.0/Where", "/h.1/Softmax"}}}};
  EXPECT_EQ(finish_plan(plan, {}, {}).steps[1].layer, "/h.1");
}

TEST(Report, AComparisonBlamesNoStepOfAKindThatCostsLess) {
  const auto step = [](const char* name, const char* kind, double us) {
    return StepReport{.name = name, .kind = kind, .signature = name, .predicted_us = us, .layer = name};
  };
  const PlanReport fast{.predicted_us = 10, .steps = {step("theirs", "gemm", 10)}};
  const PlanReport slow{.predicted_us = 14, .steps = {step("ours", "gemm", 9), step("cast", "copy", 5)}};
  EXPECT_THAT(compare({"a", fast}, {"b", slow}, {}).sentences,
              testing::IsSupersetOf({testing::StartsWith("It has 2 steps against 1."),
                                     testing::StartsWith("The largest part is cast.")}));
}

TEST(Report, NamesMayBeAnyBytes) {
  PlanReport plan = make_plan();
  const std::string name = "\x1b[2J\n\xc2\x9b\xff层";
  plan.steps[0].name = plan.steps[0].sources[0] = plan.steps[0].notes[0] = plan.removed[0].sources[0] = name;
  EXPECT_THAT(to_text(plan), testing::HasSubstr(R"(\x1b[2J\x0a\xc2\x9b\xff层)"));
  EXPECT_EQ(to_text(plan).find_first_of("\x1b\x9b\xff"), std::string::npos);
  EXPECT_EQ(nlohmann::json::parse(to_json(plan))["steps"][0]["name"], "\x1b[2J\n\u009b\ufffd层");
}

}  // namespace
}  // namespace fusible
