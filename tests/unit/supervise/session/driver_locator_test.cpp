#include "supervise/session/driver_locator.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "support/temporary_directory.h"
#include "trace/session.h"

namespace cuwarden::supervise {
namespace {

using ::testing::ElementsAre;
using testing::TemporaryDirectory;

fs::path write_fake_library(const fs::path& path) {
  fs::create_directories(path.parent_path());
  replace_file(path, std::string(reinterpret_cast<const char*>(MappedFile("/proc/self/exe").get_bytes().data()), 64));
  return fs::canonical(path);
}

TEST(FindDriver, ReturnsFirstLoadableLibraryOnPath) {
  const TemporaryDirectory directory;
  std::string i386_library = read_file(write_fake_library(directory / "i386/libcuda.so.1"));
  i386_library[18] = 3;
  replace_file(directory / "i386/libcuda.so.1", i386_library);
  const fs::path real = write_fake_library(directory / "real/libcuda.so.580.1");
  fs::create_symlink(real, directory / "real/libcuda.so.1");
  write_fake_library(directory / "later/libcuda.so.1");
  const std::string root = directory.get_path();
  EXPECT_EQ(find_driver(root + "/none:" + root + "/i386;" + root + "/real:" + root + "/later"), real);
}

TEST(FindDriver, SkipsAgentOfOuterSession) {
  const TemporaryDirectory directory;
  write_fake_library(directory / trace::kAgentLink);
  const fs::path real = write_fake_library(directory / "real.so");
  fs::create_symlink(real, directory / trace::kDriverLink);
  EXPECT_EQ(find_driver((directory / "lib").string()), real);
}

TEST(SplitPathList, KeepsEmptyEntries) {
  EXPECT_THAT(split_path_list(":a;b:"), ElementsAre("", "a", "b", ""));
  EXPECT_THAT(split_path_list(""), ElementsAre());
}

TEST(LoaderCache, ListsTheSystemsLibraries) {
  const auto files = find_cached_libraries(read_file("/etc/ld.so.cache"), "libc.so.6");
  ASSERT_FALSE(files.empty());
  EXPECT_EQ(files.front().filename(), "libc.so.6");
  EXPECT_TRUE(fs::exists(files.front()));
}

RC_GTEST_PROP(LoaderCache, ListsNothingForInvalidData, (const std::string& garbage)) {
  RC_ASSERT(find_cached_libraries("glibc-ld.so.cache1.1" + garbage, "libcuda.so.1").empty());
}

}  // namespace
}  // namespace cuwarden::supervise
