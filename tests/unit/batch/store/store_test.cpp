#include "batch/store/store.h"

#include <gmock/gmock.h>

#include "unit/batch/store/storage_fixture.h"

namespace cuwarden::batch {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST_F(BatchStorage, KeepsJobIdWhenLineMoves) {
  EXPECT_THAT(merge_job_file("a\nb\na"), ElementsAre(1, 2, 3));
  EXPECT_THAT(merge_job_file("c\na\na\na"), ElementsAre(2, 0, 3, 1, 4));
  EXPECT_THAT(merge_job_file("b\nCUWARDEN_GPU_COUNT=2 a\na"), ElementsAre(3, 1, 0, 0, 0, 2));
}

TEST_F(BatchStorage, RoundTripsEveryField) {
  merge_job_file("a\nb \xff");
  const RunnerConfig config{"jobs", "cuwarden batch jobs", 3, {{"A", "GPU 0", "quarantined", "SM 1"}}};
  Store(state_directory.get_store_path(), Store::Access::write_shared).save_changes({kEndRecord}, config);
  Store store(state_directory.get_store_path(), Store::Access::read);
  EXPECT_EQ(store.read_jobs().at(1).attempt, kEndRecord);
  EXPECT_EQ(store.read_command(2), "b \xff");
  EXPECT_EQ(store.read_config(), config);
  EXPECT_EQ(fs::status(state_directory.get_store_path()).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(BatchStorage, KeepsJobIdsWhenUpgradingVersion1) {
  merge_job_file("a\nb\nc # D:d\ne");
  Database(state_directory.get_store_path(), false)
      .execute_sql("PRAGMA user_version=1; UPDATE commands SET command = 'CUDA_VISIBLE_DEVICES=0; b' WHERE job = 2");
  const std::string text = "cd x\na\nCUDA_VISIBLE_DEVICES=0; b\nc # D:\\\nd\nexport CUDA_VISIBLE_DEVICES=1\ne";
  Store(state_directory.get_store_path(), Store::Access::write).upgrade_jobs(parse_job_file(text));
  EXPECT_THAT(merge_job_file(text), ElementsAre(2, 3, 4, 7, 5));
}

TEST_F(BatchStorage, RejectsNewerVersion) {
  merge_job_file("a");
  Database(state_directory.get_store_path(), false).execute_sql("PRAGMA user_version=3");
  expect_store_error("use a newer cuwarden");
}

TEST_F(BatchStorage, LeavesCorruptedStoreUnchanged) {
  merge_job_file("a");
  const std::string valid_bytes = read_file(state_directory.get_store_path());
  for (const std::string& bytes : {valid_bytes.substr(0, valid_bytes.size() / 2), std::string(8192, 'x'),
                                   valid_bytes.substr(0, 4096) + std::string(valid_bytes.size() - 4096, '\0')}) {
    replace_file(state_directory.get_store_path(), bytes);
    expect_store_error("is corrupted");
  }
}

TEST_F(BatchStorage, ReadsAndWritesColumnsByName) {
  merge_job_file("a\nb");
  Database(state_directory.get_store_path(), false).execute_sql(R"(
    DROP TABLE runs;
    CREATE TABLE runs(kind TEXT, incident TEXT, fingerprint TEXT, summary TEXT, node TEXT, moves INTEGER, suspect INTEGER,
                      unconfirmed TEXT, gpus TEXT, seconds REAL, started REAL, status INTEGER, state TEXT,
                      attempt INTEGER, job INTEGER PRIMARY KEY))");
  Store store(state_directory.get_store_path(), Store::Access::write);
  store.save_changes({kEndRecord}, {});
  EXPECT_EQ(store.read_jobs().at(1).attempt, kEndRecord);
  Database database(state_directory.get_store_path(), false);
  EXPECT_EQ(database.query_integer("SELECT status FROM runs WHERE kind = 'trap'"), 70);
  database.execute_sql("UPDATE runs SET state = 'lost'");
  EXPECT_THAT([&] { store.read_jobs(); },
              ThrowsMessage<std::runtime_error>(HasSubstr("runs.state: unknown state 'lost'")));
}

TEST_F(BatchStorage, KeepsSourceJobsWhenOtherJobIsAdded) {
  const std::string text = "export A=1\nsource run.sh 1\nCUDA_VISIBLE_DEVICES=0 . run.sh\n";
  EXPECT_THAT(merge_job_file(text), ElementsAre(2, 3));
  EXPECT_THAT(merge_job_file(text + "source run.sh 3"), ElementsAre(2, 3, 4));
  EXPECT_THAT(merge_job_file(text + "source env.sh\ntrain"), ElementsAre(2, 3, 0, 5));
  EXPECT_THAT(merge_job_file("train\n" + text), ElementsAre(3, 4, 0, 0, 1));
}

TEST_F(BatchStorage, RestoresSetupLineWhenRemovedJobReturns) {
  EXPECT_THAT(merge_job_file("source env.sh\ntrain"), ElementsAre(2));
  EXPECT_THAT(merge_job_file("source env.sh"), ElementsAre(0, 1));
  EXPECT_THAT(merge_job_file("source env.sh\ntrain"), ElementsAre(2, 0));
}

TEST_F(BatchStorage, NeverStoresActivationAsJob) {
  EXPECT_THAT(merge_job_file("source venv/bin/activate"), ElementsAre());
  EXPECT_THAT(merge_job_file("source venv/bin/activate\ntrain"), ElementsAre(2));
}

}  // namespace
}  // namespace cuwarden::batch
