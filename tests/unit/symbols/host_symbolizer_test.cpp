#include "symbols/host_symbolizer.h"

#include <dlfcn.h>
#include <gmock/gmock.h>

#include "support/temporary_directory.h"
#include "unit/symbols/frame_formatting.h"

namespace sample {
void call_outer(void** return_address, int* count);
}

namespace cuwarden::symbols {
namespace {

using ::testing::ElementsAre;

class HostSymbolizerTest : public ::testing::Test {
 protected:
  HostSymbolizerTest() {
    void* return_address = nullptr;
    int count = 0;
    sample::call_outer(&return_address, &count);
    Dl_info info;
    dladdr(return_address, &info);
    library = info.dli_fname;
    address = static_cast<char*>(return_address) - static_cast<char*>(info.dli_fbase) - 1;
  }

  void run_objcopy(const std::string& options, const fs::path& output) const {
    const std::string command = std::format("{} {} '{}' '{}'", OBJCOPY, options, library.string(), output.string());
    ASSERT_EQ(std::system(command.c_str()), 0);  // NOLINT(bugprone-command-processor)
  }

  testing::TemporaryDirectory directory;
  HostSymbolizer symbolizer;
  fs::path library;
  uint64_t address = 0;
};

TEST_F(HostSymbolizerTest, ResolvesLinesAndInlinedCalls) {
  const std::vector<Frame> frames = symbolizer.resolve_frames(library, address);
  EXPECT_THAT(format_frames(frames),
              ElementsAre("sample::call_inner library.cpp:7", "sample::call_outer library.cpp:12"));
  EXPECT_TRUE(fs::exists(frames.at(0).file));
}

TEST_F(HostSymbolizerTest, FallsBackToExportedSymbols) {
  run_objcopy("--strip-all", directory / "stripped.so");
  EXPECT_THAT(format_frames(symbolizer.resolve_frames(directory / "stripped.so", address)),
              ElementsAre("sample::call_outer :0"));
}

TEST_F(HostSymbolizerTest, FollowsALinkToSeparateDebugInformation) {
  run_objcopy("--only-keep-debug --compress-debug-sections", directory / "split.debug");
  run_objcopy("--strip-all --add-gnu-debuglink=" + (directory / "split.debug").string(), directory / "split.so");
  EXPECT_EQ(symbolizer.resolve_frames(directory / "split.so", address), symbolizer.resolve_frames(library, address));
}

TEST_F(HostSymbolizerTest, ReturnsNoFramesForInvalidFileOrAddress) {
  replace_file(directory / "text", "not ELF");
  replace_file(directory / "truncated.so", read_file(library).substr(0, 2000));
  for (const char* name : {"missing", "text", "truncated.so", "."})
    EXPECT_TRUE(symbolizer.resolve_frames(directory / name, address).empty()) << name;
  EXPECT_TRUE(symbolizer.resolve_frames(library, 1ULL << 40).empty());
}

}  // namespace
}  // namespace cuwarden::symbols
