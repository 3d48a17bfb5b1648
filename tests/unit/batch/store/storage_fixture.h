#pragma once

#include <gmock/gmock.h>

#include "batch/store/state_directory.h"
#include "batch/store/store.h"
#include "support/temporary_directory.h"

namespace cuwarden::batch {

inline const Attempt kStartRecord{
    .job_id = 2, .number = 1, .state = JobState::running, .start_time = 1.5, .gpus = "A,B"};
inline const Attempt kEndRecord{.job_id = 2,
                                .number = 1,
                                .state = JobState::crashed,
                                .exit_status = 70,
                                .start_time = 1.5,
                                .duration_seconds = 0.25,
                                .gpus = "A,B",
                                .unconfirmed_gpus = "B",
                                .is_suspect = true,
                                .node = "n1",
                                .summary = "a \"write\"",
                                .fingerprint = "9f2c",
                                .incident_path = "/x",
                                .finding_kind = "trap"};

class BatchStorage : public ::testing::Test {
 protected:
  std::vector<int> merge_job_file(std::string_view text) {
    Store store(state_directory.get_store_path(), Store::Access::write);
    JobTable job_table(store.read_jobs());
    store.merge_lines(parse_job_file(text, {.established_jobs = store.read_established_jobs()}), job_table);
    std::vector<int> lines;
    for (const Job& job : store.read_jobs()) lines.push_back(job.line_number);
    return lines;
  }

  void expect_store_error(std::string_view expected_message) {
    const std::string original_bytes = read_file(state_directory.get_store_path());
    EXPECT_THAT([&] { merge_job_file("a"); },
                ::testing::ThrowsMessage<std::runtime_error>(::testing::HasSubstr(expected_message)));
    EXPECT_TRUE(read_file(state_directory.get_store_path()) == original_bytes);
  }

  testing::TemporaryDirectory temporary_directory;
  StateDirectory state_directory{temporary_directory.get_path()};
  fs::path journal_path = temporary_directory / "journal";
};

}  // namespace cuwarden::batch
