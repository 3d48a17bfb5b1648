#include "supervise/history/run_history.h"

#include <gmock/gmock.h>

#include <format>

#include "base/errors.h"
#include "support/temporary_directory.h"

namespace cuwarden::supervise {
namespace {

using ::testing::ElementsAre;

class RunHistory : public ::testing::Test {
 protected:
  RunHistory() { setenv("CUWARDEN_STATE_DIR", (directory_ / "state").c_str(), 1); }

  static RunRecord make_successful_run(const std::vector<std::string>& command, EnvironmentVersions versions = {}) {
    RunRecord run = create_run_record(command);
    run.outcome = {.exit_reason = ExitReason::exited, .status = 0};
    run.versions = std::move(versions);
    return run;
  }

  testing::TemporaryDirectory directory_;
};

TEST_F(RunHistory, RoundTripsEveryField) {
  RunRecord run = make_successful_run({"./a", "b c", ""}, {{"driver", "580.95"}});
  run.outcome = {ExitReason::fault, 134, 6, 2, {"GPU-1"}, "assert", "a summary", "9f2c", "/some/where"};
  run.last_kernel = "blur";
  append_run_to_history(run);
  run.legacy_key.clear();
  EXPECT_THAT(load_runs(), ElementsAre(run));
  EXPECT_EQ(parse_outcome(to_json_line(run.outcome)), run.outcome);
}

TEST_F(RunHistory, SkipsOnlyTheTruncatedLine) {
  const std::string line = to_json_line(make_successful_run({"true"}));
  for (size_t length = 0; length < line.size(); ++length) {
    EXPECT_EQ(parse_runs(line.substr(0, length).append("\n").append(line)).size(), 1);
  }
}

TEST_F(RunHistory, RejectsNewerSchemaVersion) { EXPECT_THROW(parse_runs(R"({"schema": 2})"), VersionError); }

TEST_F(RunHistory, RotatesButRetainsLastSuccess) {
  append_run_to_history(make_successful_run({"./train"}, {{"driver", "570.86"}, {"GPU", "H100"}, {"libnccl", "2.1"}}));
  const RunRecord large_run = make_successful_run({std::string(100'000, 'x')});
  for (int i = 0; i < 1100; ++i) append_run_to_history(large_run);
  EXPECT_LT(load_runs().size(), 1000);
  EXPECT_GT(load_runs().size(), 400);

  const EnvironmentVersions current_versions{{"driver", "580.95"}, {"GPU", "H100"}, {"libcudnn", "9"}};
  EXPECT_THAT(list_changes_since_success(make_successful_run({"./train"}, current_versions)),
              ElementsAre("driver 570.86 to 580.95"));
  EXPECT_THAT(list_changes_since_success(make_successful_run({"./train", "--other"}, current_versions)), ElementsAre());
}

TEST_F(RunHistory, KeyIsIndependentOfTheStandardLibrary) {
  const fs::path original_directory = fs::current_path();
  fs::current_path("/");
  EXPECT_EQ(create_run_record({"true"}).key, "4bda3155c8504126");
  fs::current_path(original_directory);
}

TEST_F(RunHistory, FindsASuccessStoredUnderTheLegacyKey) {
  RunRecord legacy_run = make_successful_run({"./train"}, {{"driver", "570.86"}});
  legacy_run.key = std::format("{:016x}", std::hash<std::string>()(legacy_run.working_directory + '\0' + "./train"));
  append_run_to_history(legacy_run);
  const RunRecord current_run = make_successful_run({"./train"}, {{"driver", "580.95"}});
  EXPECT_THAT(list_changes_since_success(current_run), ElementsAre("driver 570.86 to 580.95"));
  append_run_to_history(current_run);
  EXPECT_THAT(list_changes_since_success(current_run), ElementsAre());
}

}  // namespace
}  // namespace cuwarden::supervise
