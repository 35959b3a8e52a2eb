// The page is a script that draws a report's JSON. Names reach it only as JSON strings.
#include "fusible/profile.h"
#include "report/json.h"
#include "report/page/embedded.h"
#include "report/rows.h"

namespace fusible {
namespace {

using report::Json;

// How the text form gathers a plan's steps.
Json arrange(const PlanReport& plan) {
  Json layout{{"rows", Json::array()}, {"groups", Json::array()}};
  for (const report::Row& row : report::fold_steps(plan))
    layout["rows"].push_back({{"steps", row.steps}, {"name", row.name}, {"layer", row.layer}});
  for (const StepReport& step : plan.steps) layout["groups"].push_back(static_cast<int>(report::group_of(step)));
  return layout;
}

std::string make_page(const Json& content) {
  std::string data;
  // No name may end the element that holds them.
  for (const char letter : report::dump(content, -1)) data += letter == '<' ? "\\u003c" : std::string(1, letter);
  std::string page(page_file("head.html"));
  page.append("<style>\n").append(page_file("style.css")).append("</style>\n");
  page.append(R"(<body><script type="application/json" id="data">)")
      .append(data)
      .append("</script>\n<script>\n\"use strict\";\n");
  for (const char* script : {"elements.js", "plot.js", "plan.js", "reports.js"}) page += page_file(script);
  return page + "</script></body></html>\n";
}

}  // namespace

std::string to_html(const PlanReport& plan) {
  return make_page({{"plan", report::describe(plan)}, {"layout", arrange(plan)}});
}

std::string to_html(const Comparison& comparison) {
  const auto& [first, second] = comparison.sides;
  return make_page({{"comparison", report::describe(comparison)},
                    {"layouts", Json::array({arrange(first.plan), arrange(second.plan)})}});
}

std::string to_html(const Verification& verification) {
  return make_page({{"verification", report::describe(verification)}});
}

}  // namespace fusible
