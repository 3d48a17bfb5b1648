#include "base/subprocess.h"

#include <gmock/gmock.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "support/temporary_directory.h"

namespace cuwarden {
namespace {

using namespace std::chrono_literals;
using Termination = SubprocessResult::Termination;

SubprocessOptions make_shell_options(const std::string& script, std::chrono::nanoseconds timeout = 60s) {
  return {.argv = {"sh", "-c", script}, .timeout = timeout};
}

bool wait_for_process_exit(const std::string& pid) {
  for (int i = 0; i < 1000; ++i, std::this_thread::sleep_for(10ms)) {
    std::string state = "Z";
    std::ifstream("/proc/" + pid + "/stat") >> state >> state >> state;
    if (state == "Z") return true;
  }
  return false;
}

TEST(Subprocess, CapturesExitStatusAndBothStreams) {
  const SubprocessResult result =
      run_subprocess(make_shell_options("cat; head -c 1000000 /dev/zero; echo first >&2; echo last >&2; exit 3"));
  EXPECT_EQ(result.stdout_text.size(), 1'000'000);
  EXPECT_EQ(result.describe_termination(), "exited with status 3: last");
}

TEST(Subprocess, ReadsAllOutputThatALargePipeHoldsAtExit) {
  constexpr const char* kProgram =
      "import fcntl, os; fcntl.fcntl(1, fcntl.F_SETPIPE_SZ, 1 << 20); os.write(1, bytes(1000000))";
  Subprocess child({.argv = {"python3", "-S", "-c", kProgram}, .timeout = 60s});
  siginfo_t exit_info{};
  ASSERT_EQ(waitid(P_PID, child.get_pid(), &exit_info, WEXITED | WNOWAIT), 0);
  ASSERT_TRUE(child.poll_status());
  EXPECT_EQ(child.get_result().stdout_text.size(), 1'000'000);
}

TEST(Subprocess, ReportsAMissingProgram) {
  EXPECT_EQ(run_subprocess({.argv = {"no-such-program"}}).describe_termination(),
            "could not be started: No such file or directory");
}

TEST(Subprocess, AppliesEnvironmentChangesAndResetsSignals) {
  setenv("DROPPED", "x", 1);
  SubprocessOptions options = make_shell_options("echo $ADDED.$DROPPED; kill -USR1 $$");
  options.environment = {{"ADDED", "y"}, {"DROPPED", std::nullopt}};
  const auto previous_handler = signal(SIGUSR1, SIG_IGN);
  const SubprocessResult result = run_subprocess(options);
  signal(SIGUSR1, previous_handler);
  EXPECT_EQ(result.stdout_text, "y.\n");
  EXPECT_EQ(result.termination, Termination::signalled);
}

TEST(Subprocess, TimesOutDespiteContinuousOutput) {
  const SubprocessResult result = run_subprocess(make_shell_options("trap '' TERM; yes", 200ms));
  EXPECT_EQ(result.termination, Termination::timed_out);
  EXPECT_LE(result.stdout_text.size(), 16 << 20);
}

TEST(Subprocess, KillsProcessGroupOnDestruction) {
  std::string grandchild;
  SubprocessOptions options = make_shell_options("sleep 60 & echo $!; wait");
  options.on_line = [&](std::string_view line) { grandchild = line; };
  {
    Subprocess child(options);
    while (grandchild.empty()) ASSERT_FALSE(child.poll_status());
  }
  EXPECT_TRUE(wait_for_process_exit(grandchild));
}

TEST(Subprocess, DoesNotWaitForADaemonThatKeepsItsPipe) {
  const SubprocessResult result = run_subprocess(make_shell_options("sleep 60 & echo $!", 30s));
  EXPECT_TRUE(result.has_succeeded());
  kill(std::stoi(result.stdout_text), SIGKILL);
}

TEST(Subprocess, TerminatesWhenParentExits) {
  const testing::TemporaryDirectory directory;
  const pid_t parent = fork();
  if (parent == 0) {
    const Subprocess child(make_shell_options("exec sleep 60"));
    replace_file(directory / "pid", std::to_string(child.get_pid()));
    raise(SIGKILL);
  }
  waitpid(parent, nullptr, 0);
  EXPECT_TRUE(wait_for_process_exit(read_file(directory / "pid")));
}

TEST(Subprocess, RunsSubprocessesConcurrently) {
  const testing::TemporaryDirectory directory;
  const std::string flag_path = directory / "flag";
  const auto results =
      run_subprocesses({make_shell_options("until [ -e " + flag_path + " ]; do sleep 0.01; done; echo waited"),
                        make_shell_options("touch " + flag_path), make_shell_options("sleep 60", 50ms)});
  EXPECT_EQ(results[0].stdout_text, "waited\n");
  EXPECT_TRUE(results[1].has_succeeded());
  EXPECT_TRUE(results[2].has_timed_out());
}

}  // namespace
}  // namespace cuwarden
