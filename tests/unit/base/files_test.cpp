#include "base/files.h"

#include <gmock/gmock.h>

#include "support/temporary_directory.h"

namespace cuwarden {
namespace {

TEST(Files, CreatesPrivateDirectoriesAndEnforcesReadLimit) {
  const testing::TemporaryDirectory directory;
  make_private_directories(directory / "a/b");
  replace_file(directory / "a/b/c", "12345", true);
  EXPECT_EQ(fs::status(directory / "a").permissions(), fs::perms::owner_all);
  EXPECT_EQ(read_file(directory / "a/b/c"), "12345");
  EXPECT_EQ(MappedFile(directory / "a/b/c").get_bytes().size(), 5);
  EXPECT_THROW(read_file(directory / "a/b/c", 4), std::system_error);
}

TEST(ListDirectory, SortsEntriesAndDiffersOnlyInErrorHandling) {
  const testing::TemporaryDirectory directory;
  for (const char* name : {"b", "c", "a"}) replace_file(directory / name, "");
  for (const auto list_entries : {list_directory, list_directory_or_throw}) {
    EXPECT_EQ(list_entries(directory.get_path()), (std::vector{directory / "a", directory / "b", directory / "c"}));
    EXPECT_TRUE(list_entries(directory / "missing").empty());
  }
  EXPECT_TRUE(list_directory(directory / "a").empty());
  EXPECT_THROW(list_directory_or_throw(directory / "a"), std::system_error);
}

}  // namespace
}  // namespace cuwarden
