#include "batch/store/status.h"

#include <gmock/gmock.h>

#include "batch/render/render.h"
#include "unit/batch/store/storage_fixture.h"

namespace cuwarden::batch {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

TEST_F(BatchStorage, GroupsCrashesByFingerprintAndEstimatesRemainingTime) {
  std::string text;
  std::vector<Attempt> attempts;
  for (JobId id = 1; id <= 41; ++id) {
    attempts.push_back({.job_id = id,
                        .number = 1,
                        .state = JobState::crashed,
                        .summary = "bad\x1b[2J",
                        .fingerprint = id % 10 == 0 ? "rare" : "common"});
  }
  attempts.push_back({.job_id = 42, .number = 1, .state = JobState::succeeded, .duration_seconds = 60});
  for (int line = 0; line < 50; ++line) text += "x\n";
  merge_job_file(text);
  Store(state_directory.get_store_path(), Store::Access::write)
      .save_changes(attempts, {.job_file = "jobs", .slot_count = 2});
  const Fd lock = state_directory.acquire_lock();

  const BatchStatus status = BatchSnapshot(state_directory).get_status();
  EXPECT_EQ(status.remaining_seconds, 240);
  EXPECT_EQ(status.bugs.at(0).jobs.size(), 37);
  EXPECT_THAT(status.bugs.at(1).jobs, ElementsAre(10, 20, 30, 40));
  EXPECT_THAT(format_status_text(status, state_directory), HasSubstr("41 crashes, 2 distinct bugs"));
  EXPECT_THAT(format_status_text(status, state_directory), Not(HasSubstr("\x1b")));
}

}  // namespace
}  // namespace cuwarden::batch
