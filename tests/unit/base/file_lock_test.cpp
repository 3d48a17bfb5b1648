#include "base/file_lock.h"

#include <fcntl.h>

#include <gmock/gmock.h>

#include "support/temporary_directory.h"

namespace cuwarden {
namespace {

class FileLock : public ::testing::Test {
 protected:
  Fd open_lock_file() const { return open_file(path, O_RDWR | O_CREAT); }

  testing::TemporaryDirectory directory;
  fs::path path = directory / "lock";
};

TEST_F(FileLock, ExclusiveFlockExcludesOthersUntilClosed) {
  Fd owner = open_lock_file();
  ASSERT_TRUE(acquire_flock(owner));
  EXPECT_FALSE(try_acquire_flock(open_lock_file(), LockMode::shared));
  owner = open_lock_file();
  ASSERT_TRUE(try_acquire_flock(owner, LockMode::shared));
  EXPECT_TRUE(try_acquire_flock(open_lock_file(), LockMode::shared));
  EXPECT_FALSE(try_acquire_flock(open_lock_file()));
}

TEST_F(FileLock, OfdLockDistinguishesContentionFromErrors) {
  EXPECT_FALSE(is_file_locked(path));
  Fd owner = open_lock_file();
  ASSERT_TRUE(try_acquire_ofd_lock(owner).value());
  EXPECT_TRUE(is_file_locked(path));
  EXPECT_FALSE(try_acquire_ofd_lock(open_lock_file()).value());
  owner = Fd();
  EXPECT_FALSE(is_file_locked(path));
  EXPECT_EQ(try_acquire_ofd_lock(owner).error(), std::errc::bad_file_descriptor);
}

}  // namespace
}  // namespace cuwarden
