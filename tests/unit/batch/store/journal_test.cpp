#include "batch/store/journal.h"

#include <gmock/gmock.h>

#include "unit/batch/store/storage_fixture.h"

namespace cuwarden::batch {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

TEST_F(BatchStorage, ReadsOnlyCompleteRecordsFromTruncatedJournal) {
  Journal(journal_path).append_attempt(kStartRecord);
  Journal(journal_path).append_attempt(kEndRecord);
  const std::vector all_attempts = {kStartRecord, kEndRecord};
  ASSERT_EQ(read_journal(journal_path), all_attempts);
  for (auto size = fs::file_size(journal_path); size-- > 0;) {
    fs::resize_file(journal_path, size);
    const std::vector<Attempt> attempts = read_journal(journal_path);
    EXPECT_TRUE(std::equal(attempts.begin(), attempts.end(), all_attempts.begin())) << size;
  }
}

TEST_F(BatchStorage, IgnoresUnsealedResultFromAnotherBoot) {
  const std::string text =
      "{\"version\":1,\"boot\":\"another\"}\n" + serialize_attempt(kStartRecord) + serialize_attempt(kEndRecord);
  replace_file(journal_path, text);
  EXPECT_THAT(read_journal(journal_path), ElementsAre(kStartRecord));
  replace_file(journal_path, text + "{\"sealed\":true}\n");
  EXPECT_THAT(read_journal(journal_path), ElementsAre(kStartRecord, kEndRecord));
  replace_file(journal_path, "{\"version\":2,\"boot\":\"another\"}\n");
  EXPECT_THROW(read_journal(journal_path), std::runtime_error);
  EXPECT_THAT(read_journal(temporary_directory / "missing"), IsEmpty());
}

TEST(StoredBatch, KeepsTheBytesOfAJournalRecord) {
  Attempt attempt = kEndRecord;
  attempt.host_error = "no GPU";
  EXPECT_EQ(serialize_attempt(attempt),
            R"({"attempt":1,"fingerprint":"9f2c","gpus":"A,B","incident":"/x","job":2,"kind":"trap","node":"n1",)"
            R"("seconds":0.25,"started":1.5,"state":"crashed","status":70,"summary":"a \"write\"","suspect":true,)"
            R"("trouble":"no GPU","unconfirmed":"B"})"
            "\n");
}

TEST(StoredBatch, KeepsTheBytesOfASlurmSubmission) {
  const std::string stored_text = read_file("formats/v1/slurm/array.orders");
  std::string rewritten_text;
  for (const JobAssignment& assignment : parse_assignments(stored_text))
    rewritten_text += serialize_assignment(assignment);
  EXPECT_EQ(rewritten_text, stored_text);
}

}  // namespace
}  // namespace cuwarden::batch
