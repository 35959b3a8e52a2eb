#include "fusible/report.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

namespace fusible {
namespace {

PlanReport make_plan() {
  return {.target = "h100",
          .parameters = 1234,
          .flops = 3.2e9,
          .predicted_us = 124.5,
          .workspace_bytes = 999'999,
          .weight_bytes = 4936,
          .steps = {{"lstm", "rnn", "sig", "fp16", "cluster rows=8", {"/LSTM"}, 3.2e9, 5.2e7, 122, "latency", {"why"}},
                    {"relu", "pointwise", "sig2", "fp32", "", {"/Relu"}, 12, 96, 2.5, "memory", {}}},
          .removed = {{"a view", {"a", "b", "c", "d", "e", "f", "g", "h"}}}};
}

TEST(Report, JsonHasEveryField) {
  PlanReport plan = make_plan();
  plan.steps.pop_back();
  EXPECT_EQ(nlohmann::json::parse(to_json(plan)), nlohmann::json::parse(R"({
    "target": "h100", "parameters": 1234, "flops": 3.2e9, "predicted_us": 124.5,
    "workspace_bytes": 999999, "weight_bytes": 4936,
    "steps": [{"name": "lstm", "kind": "rnn", "signature": "sig", "precision": "fp16", "kernel": "cluster rows=8",
               "sources": ["/LSTM"], "flops": 3.2e9, "bytes": 5.2e7, "predicted_us": 122, "bound": "latency",
               "notes": ["why"]}],
    "removed": [{"reason": "a view", "sources": ["a", "b", "c", "d", "e", "f", "g", "h"]}]})"));
}

TEST(Report, TextIsAnAlignedTable) {
  EXPECT_EQ(to_text(make_plan()), R"(Plan for h100: 2 steps, 3.20 GFLOP, 124.5 us predicted
1234 parameters, 4.94 kB of weights, 1.00 MB of workspace

#  kind       precision        work  traffic  predicted  bound    step
1  rnn        fp16       3.20 GFLOP  52.0 MB   122.0 us  latency  lstm
2  pointwise  fp32          12 FLOP     96 B     2.5 us  memory   relu

Step 1: lstm
    kernel  cluster rows=8
    from    /LSTM
    note    why

Step 2: relu
    from    /Relu

Removed, at no cost:
    a view: a, b, c, d, e, f and 2 more
)");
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
