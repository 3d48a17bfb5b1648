#include <fcntl.h>
#include <gtest/gtest.h>

#include "gpu/xid/kernel_log.h"
#include "support/temporary_directory.h"

namespace cuwarden::gpu {
namespace {

TEST(LogSources, ReadsPreviousBootFromJournal) {
  const testing::TemporaryDirectory system_root;
  setenv("FAKE_SYSTEM", system_root.get_path().c_str(), 1);
  fs::create_directory(system_root / "bin");
  fs::create_symlink(fs::absolute("../fakes/nvml/tool"), system_root / "bin/journalctl");
  fs::copy("kernel-logs/lost-without-xid.txt", system_root / "journal--boot=0123abcd");
  fs::copy("kernel-logs/journal-ecc.txt", system_root / "journal--boot=-1");
  EXPECT_EQ(read_previous_boot_log("0123-abcd").value().action, Action::reboot);
  EXPECT_EQ(read_previous_boot_log().value().action, Action::reset_gpu);
  EXPECT_FALSE(read_previous_boot_log("ffff"));
  EXPECT_FALSE(read_current_boot_log());
}

}  // namespace
}  // namespace cuwarden::gpu
