#include <nlohmann/json.hpp>
#include "unit/report/sample_report.h"

namespace cuwarden::report {
namespace {

TEST(Json, FollowsSchemaAndOmitsUnknownValues) {
  const auto finding = nlohmann::json::parse(render_json(make_blur_report()))["findings"][0];
  EXPECT_EQ(finding["kind"], "out-of-bounds");
  EXPECT_EQ(finding["line"], 41);
  EXPECT_EQ(finding["address"], "0x7f3100c00000");
  EXPECT_EQ(finding["block"], nlohmann::json({6, 0, 0}));
  EXPECT_EQ(finding["buffer"]["offset"], 262144);
  EXPECT_EQ(finding["launched_at"][0]["function"], "step");
  EXPECT_EQ(finding["inferred"], nlohmann::json::array());
  EXPECT_FALSE(finding.contains("thread") || finding.contains("width") || finding["buffer"].contains("freed_at"));
  EXPECT_EQ(nlohmann::json::parse(render_json({})), nlohmann::json::parse(R"({"schema": 1, "findings": []})"));
}

TEST(Json, WritesKeysAbsentFromGoldenFiles) {
  const Finding finding{.kind = Kind::assertion,
                        .code_offset = 0x40,
                        .library = "cuBLAS",
                        .in_flight = {{.kernel = "blur", .stream = 2}},
                        .related_processes = {{.pid = 7, .rank = 3, .status_text = "exited"}},
                        .kind_details = FaultDetails{.buffer = Buffer{.address = 0x100,
                                                                      .size = 4,
                                                                      .slab_owner = Framework::pytorch,
                                                                      .other_gpu = "GPU 1",
                                                                      .variable = "table"},
                                                     .assertion = "i < n"}};
  EXPECT_EQ(nlohmann::json::parse(render_json({.findings = {finding}}))["findings"][0], nlohmann::json::parse(R"({
    "kind": "assert", "severity": "error", "code_offset": "0x40", "library": "cuBLAS", "assertion": "i < n",
    "buffer": {"address": "0x100", "size": 4, "slab": "PyTorch", "other_gpu": "GPU 1", "variable": "table"},
    "in_flight": [{"kernel": "blur", "stream": 2}], "followers": [{"pid": 7, "rank": 3, "fate": "exited"}],
    "inferred": []})"));
}

}  // namespace
}  // namespace cuwarden::report
