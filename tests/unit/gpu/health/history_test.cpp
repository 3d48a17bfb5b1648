#include "gpu/health/history.h"

#include <gmock/gmock.h>
#include <sys/wait.h>

#include <csignal>

#include "support/temporary_directory.h"

namespace cuwarden::gpu {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;

constexpr const char* kUuid = "GPU-1234";

class Histories : public ::testing::Test {
 protected:
  Histories() {
    setenv("CUWARDEN_STATE_DIR", state_directory_.get_path().c_str(), 1);
    unsetenv("SUDO_UID");
  }

  static bool record_and_check_quarantine(const char* level, Verdict verdict, const char* boot = "first") {
    record_test(kUuid, {.level = level, .verdict = verdict, .boot = boot});
    return load_history(kUuid).quarantine.has_value();
  }

  testing::TemporaryDirectory state_directory_;
};

TEST_F(Histories, CreatesNoFileWhenReading) {
  EXPECT_THAT(load_history(kUuid).tests, IsEmpty());
  EXPECT_THAT(list_flagged_gpus(), IsEmpty());
  EXPECT_FALSE(clear_quarantine(kUuid));
  EXPECT_TRUE(fs::is_empty(state_directory_.get_path()));
}

TEST_F(Histories, ClearsQuarantineOnlyAfterPassOrUserRequest) {
  EXPECT_FALSE(record_and_check_quarantine("quick", Verdict::untested));
  EXPECT_TRUE(record_and_check_quarantine("quick", Verdict::fail));
  EXPECT_TRUE(record_and_check_quarantine("quick", Verdict::untested));
  EXPECT_TRUE(list_flagged_gpus().contains(kUuid));
  EXPECT_FALSE(record_and_check_quarantine("memory", Verdict::pass));
  EXPECT_TRUE(record_and_check_quarantine("burn", Verdict::fail));
  EXPECT_TRUE(clear_quarantine(kUuid));
  EXPECT_THAT(list_flagged_gpus(), IsEmpty());
}

TEST_F(Histories, KeepsQuarantineAfterLowerLevelPass) {
  EXPECT_TRUE(record_and_check_quarantine("quick", Verdict::fail));
  EXPECT_TRUE(record_and_check_quarantine("memory", Verdict::fail));
  EXPECT_TRUE(record_and_check_quarantine("quick", Verdict::pass));
  EXPECT_FALSE(record_and_check_quarantine("memory", Verdict::pass));
}

TEST_F(Histories, RecordsFailureAfterReboot) {
  record_and_check_quarantine("quick", Verdict::fail);
  record_and_check_quarantine("quick", Verdict::fail);
  EXPECT_FALSE(load_history(kUuid).quarantine->failed_after_reboot);
  record_and_check_quarantine("quick", Verdict::fail, "second");
  record_and_check_quarantine("quick", Verdict::fail, "second");
  EXPECT_TRUE(load_history(kUuid).quarantine->failed_after_reboot);
}

TEST_F(Histories, MarksJobUnfinishedOnlyAfterSupervisorDies) {
  ActiveJobMarker running(kUuid, "running");
  ActiveJobMarker(kUuid, "finished").mark_finished();
  EXPECT_THAT(list_flagged_gpus(), IsEmpty());
  if (fork() == 0) {
    const ActiveJobMarker marker(kUuid, "killed");
    raise(SIGKILL);
  }
  wait(nullptr);
  ASSERT_EQ(load_history(kUuid).unfinished_jobs.size(), 1);
  EXPECT_EQ(list_flagged_gpus().at(kUuid).value().unfinished_jobs[0].program, "killed");
  record_and_check_quarantine("quick", Verdict::untested);
  EXPECT_EQ(list_flagged_gpus().size(), 1);
  record_and_check_quarantine("quick", Verdict::pass);
  EXPECT_THAT(list_flagged_gpus(), IsEmpty());
}

TEST_F(Histories, KeepsAllRecordsOfConcurrentWriters) {
  for (int writer = 0; writer < 6; ++writer) {
    if (fork() != 0) continue;
    for (int i = 0; i < 5; ++i) record_fault(kUuid, {"solver", std::to_string(writer), "assert"});
    _exit(0);
  }
  while (waitpid(-1, nullptr, WNOHANG) >= 0) ASSERT_NO_THROW(load_history(kUuid));
  EXPECT_EQ(load_history(kUuid).faults.size(), 30);
}

TEST_F(Histories, BoundsFileSizeAndRestrictsPermissions) {
  for (int i = 0; i < 40; ++i) record_fault(kUuid, {"\xff" + std::string(10'000, 'x'), std::to_string(i), "trap"});
  EXPECT_EQ(load_history(kUuid).faults.back().fingerprint, "39");
  const fs::path file = state_directory_ / "gpus" / kUuid / "history.json";
  EXPECT_LT(fs::file_size(file), 20'000);
  EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_THROW(record_fault("../elsewhere", {}), std::invalid_argument);
}

TEST_F(Histories, RejectsAndPreservesCorruptedOrNewerFile) {
  record_fault(kUuid, {});
  const fs::path file = state_directory_ / "gpus" / kUuid / "history.json";
  for (const auto& [text, expected_error] : {std::pair<std::string, const char*>{R"({"version": 2})", "has version 2"},
                                             {R"({"version": 1, "tests": 5})", "is corrupted"},
                                             {"", "is corrupted"},
                                             {std::string(200'000, '['), "is corrupted"}}) {
    replace_file(file, text);
    EXPECT_THAT([] { load_history(kUuid); }, ThrowsMessage<std::runtime_error>(HasSubstr(expected_error)));
    EXPECT_THAT(try_load_history(kUuid).error(), HasSubstr(expected_error));
    EXPECT_THAT(list_flagged_gpus().at(kUuid).error(), HasSubstr(expected_error));
    EXPECT_THROW(record_fault(kUuid, {}), std::runtime_error);
    EXPECT_EQ(read_file(file), text);
  }
}

}  // namespace
}  // namespace cuwarden::gpu
