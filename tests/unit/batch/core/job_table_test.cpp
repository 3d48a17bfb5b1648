#include "batch/core/job_table.h"

#include <gmock/gmock.h>

namespace cuwarden::batch {
namespace {

TEST(JobTable, IgnoresStaleRecords) {
  JobTable job_table;
  const JobId id = job_table.add_job({}, 1);
  const Attempt start = job_table.make_next_attempt(id);
  Attempt result = start;
  result.state = JobState::failed;
  ASSERT_TRUE(job_table.record_attempt(start));
  ASSERT_TRUE(job_table.record_attempt(result));
  job_table.rerun_jobs(RerunFilter::failed);
  EXPECT_FALSE(job_table.record_attempt(start));
  EXPECT_FALSE(job_table.record_attempt(result));
  EXPECT_FALSE(job_table.record_attempt({.job_id = 7, .number = 1}));
  EXPECT_EQ(job_table.get_job(id).attempt.state, JobState::queued);
}

}  // namespace
}  // namespace cuwarden::batch
