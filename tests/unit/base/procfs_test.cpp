#include "base/procfs.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <format>

#include "support/temporary_directory.h"

namespace cuwarden {
namespace {

using ::testing::ElementsAre;
using ::testing::Field;

TEST(Procfs, ParsesNameWithParentheses) {
  const auto process = parse_process_stat("42 (a) S (b) Z 7 8 9 0 -1 0 0 0 0 0 0 0 0 0 20 0 3 0 1234 0 0");
  EXPECT_EQ(process->name, "a) S (b");
  EXPECT_EQ(std::tuple(process->pid, process->parent_pid, process->session_id, process->start_ticks),
            std::tuple(42, 7, 9, 1234));
  EXPECT_FALSE(process->is_dead()) << "two of its threads are still running";
  EXPECT_FALSE(parse_process_stat("42 (cut) S 7"));
  EXPECT_EQ(read_process(getpid())->parent_pid, getppid());
}

TEST(Procfs, FindsFieldsOnlyAtLineStart) {
  constexpr std::string_view kText = "cancelled_write_bytes: 1\nwrite_bytes: 20\nSigIgn:\t00ff";
  EXPECT_EQ(find_field_value(kText, "SigIgn:"), "00ff");
  EXPECT_EQ(parse_proc_field(kText, "SigIgn", 16), 255);
  EXPECT_EQ(parse_proc_field(kText, "write_bytes", 10), 20);
  EXPECT_EQ(parse_proc_field(kText, "write", 10), 0);
}

class FakeProcfs : public ::testing::Test {
 protected:
  void write_proc_file(pid_t pid, const char* name, const std::string& text) const {
    make_private_directories(root / std::to_string(pid));
    replace_file(root / std::to_string(pid) / name, text);
  }
  void add_process(pid_t pid, pid_t parent_pid, char state = 'S', int start_ticks = 1, int flags = 0) const {
    write_proc_file(pid, "stat",
                    std::format("{} (p) {} {} 0 0 0 -1 {} 0 0 0 0 0 0 0 0 20 0 1 0 {} 0\n", pid, state, parent_pid,
                                flags, start_ticks));
  }

  testing::TemporaryDirectory directory;
  fs::path root = directory.get_path();
};

TEST_F(FakeProcfs, ListsLiveDescendantsWithParentsFirst) {
  add_process(5, 1);
  add_process(8, 5);
  add_process(3, 8);
  add_process(4, 5, 'Z');
  add_process(6, 1);
  EXPECT_THAT(list_descendants(5, root), ElementsAre(Field(&ProcessStat::pid, 8), Field(&ProcessStat::pid, 3)));
  EXPECT_TRUE(read_process_stat(4, root).value().is_dead());
}

TEST_F(FakeProcfs, DetectsPidReuseAndForkWithoutExec) {
  add_process(5, 1);
  const ProcessStat original = read_process(5, root).value();
  EXPECT_TRUE(is_running(original, root));
  EXPECT_FALSE(original.is_fork_without_exec());
  add_process(5, 1, 'S', 2, 0x400040);
  EXPECT_FALSE(is_running(original, root));
  EXPECT_TRUE(read_process(5, root).value().is_fork_without_exec());
}

TEST_F(FakeProcfs, ParsesMemoryMappings) {
  write_proc_file(5, "maps",
                  "7f00-7f80 r-xp 00000000 08:01 42      /lib/a b.so (deleted)\n8000-9000 rw-p 00000000 00:00 0 \n");
  const std::vector<MemoryMapping> mappings = read_memory_mappings(5, root);
  ASSERT_EQ(mappings.size(), 2);
  EXPECT_EQ(mappings[0].addresses.begin, 0x7f00);
  EXPECT_EQ(mappings[0].addresses.end, 0x7f80);
  EXPECT_EQ(mappings[0].permissions, "r-xp");
  EXPECT_EQ(mappings[0].path, "/lib/a b.so (deleted)");
  EXPECT_EQ(mappings[1].path, "");
  EXPECT_TRUE(read_memory_mappings(6, root).empty());
}

}  // namespace
}  // namespace cuwarden
