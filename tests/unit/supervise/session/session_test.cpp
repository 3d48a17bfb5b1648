#include "supervise/session/session.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/file.h>

#include "support/temporary_directory.h"

namespace cuwarden::supervise {
namespace {

using testing::TemporaryDirectory;

TEST(SelectSessionParent, ReturnsFirstWithEnoughSpaceElseLargest) {
  const TemporaryDirectory directory;
  fs::create_directory(directory / "a:b");
  const std::vector<fs::path> candidates{"", "/nonexistent", "/proc", directory / "a:b", directory.get_path()};
  EXPECT_EQ(select_session_parent(candidates, 1), directory.get_path());
  EXPECT_EQ(select_session_parent(candidates, UINT64_MAX), directory.get_path());
  EXPECT_FALSE(select_session_parent({"/nonexistent"}, 1));
}

TEST(RemoveStaleSessions, RemovesOnlyPreviouslyLockedSessions) {
  const TemporaryDirectory directory;
  for (const char* name : {"cuwarden-session-1-stale", "cuwarden-session-2-live", "other"}) {
    fs::create_directory(directory / name);
    replace_file(directory / name / trace::kSettingsFile, "");
  }
  fs::create_directory(directory / "cuwarden-session-3-new");
  fs::create_directory_symlink(directory / "other", directory / "cuwarden-session-4-link");
  const Fd lock = open_file(directory / "cuwarden-session-2-live", O_RDONLY);
  flock(lock.get(), LOCK_EX);

  remove_stale_sessions(directory.get_path());
  EXPECT_FALSE(fs::exists(directory / "cuwarden-session-1-stale"));
  EXPECT_EQ(list_directory(directory.get_path()).size(), 4);
}

}  // namespace
}  // namespace cuwarden::supervise
