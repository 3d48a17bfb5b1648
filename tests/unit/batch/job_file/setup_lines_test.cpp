#include "batch/job_file/setup_lines.h"

#include <gmock/gmock.h>

#include "base/subprocess.h"
#include "unit/batch/job_file/parse_commands.h"

namespace cuwarden::batch {
namespace {

using ::testing::ElementsAre;

// Runs the job `echo ran $N` below `setup`, which must be a setup line, and returns its output.
std::string run_job_after_setup(const std::string& setup, const std::string& shell = "bash") {
  const std::vector<std::string> commands = parse_commands(setup + " # note\necho ran $N");
  EXPECT_EQ(commands.size(), 1) << setup;
  const SubprocessResult result = run_subprocess({{shell, "-c", commands.back()}});
  return result.stderr_text.contains("a setup line failed") ? "setup failed" : result.stdout_text;
}

TEST(SetupLines, PrependsSetupLinesToTheJobsBelow) {
  for (const std::string setup :
       {"cd out", "export A=1 B=$HOME", "A=1", "set -euo pipefail", ". venv/bin/activate", "conda activate x",
        "module load cuda 2>/dev/null", "eval \"$(conda shell.bash hook)\"", "mkdir -p out && cd out",
        "cd out || { echo missing >&2; exit 1; }", "run() { train \"$1\"; }", "function run { train; }",
        "run()\n{\n  # it's a comment\n  train\n}", "ARGS=(\n  --lr 1\n)", "N=$((N + 1))"}) {
    EXPECT_THAT(parse_commands("a\n" + setup + " # note\nb"),
                ElementsAre("a", ::testing::AnyOf(setup + "\nb", setup + "\n" + std::string(kSetupStatusCheck) + "b")))
        << setup;
  }
}

TEST(SetupLines, ClassifiesLineThatRunsProgramAsJob) {
  for (const std::string line : {"cd a && train",
                                 "cd a; train; cd ..",
                                 "cd a && mkdir b",
                                 "(cd a)",
                                 "export >variables",
                                 "set | sort",
                                 "A=1 train",
                                 "conda run train",
                                 "f() { train; }; f",
                                 "for i in 1 2; do train $i; done",
                                 "case $A in a) x;; *) y;; esac",
                                 "a & b & wait",
                                 "a &> log",
                                 "a <<< \"$((1 << 2))\"",
                                 "((1 << 2))",
                                 "((N <= 2 || N == 3))",
                                 "((A=1 train); (b))",
                                 "((N++)); train",
                                 "diff <(a) <(b)",
                                 "echo done fi }",
                                 "echo \"$(echo \")\")\" ${#A} a#b $'\\''",
                                 "echo \\&",
                                 "exit 3"}) {
    EXPECT_THAT(parse_commands(line + "\nb"), ElementsAre(line, "b"));
  }
  EXPECT_THAT(parse_commands("export A=1\n. ./run.sh 1\n. ./run.sh 2"),
              ElementsAre("export A=1\n. ./run.sh 1", "export A=1\n. ./run.sh 2"));
}

TEST(SetupLines, DropsAnAssignmentOnlyIfNoSetupLineCanReadIt) {
  EXPECT_EQ(parse_commands("A=1\nB=1\na\nA=2\nb").at(1), "B=1\nA=2\nb");
  EXPECT_EQ(parse_commands("A=1\nB=$A\nA=2\nb").at(0), "A=1\nB=$A\n" + std::string(kSetupStatusCheck) + "A=2\nb");
}

TEST(SetupLines, FailsJobIfCommandBehindTestFails) {
  for (const char* setup :
       {"[ -d / ] && cd /missing", "test -d /missing || cd /missing", "! [ -d /missing ] && cd /missing",
        "[ -d /missing ] && cd / || cd /missing", "[ -d / ] && [ -d /dev ] 2>/dev/null && cd /missing",
        "cd /missing && [ -d / ] && cd /", "if [ -d / ]; then\n  cd /missing\nfi"}) {
    for (const char* shell : {"sh", "bash"}) EXPECT_EQ(run_job_after_setup(setup, shell), "setup failed") << setup;
  }
  EXPECT_EQ(run_job_after_setup("[[ -d / && -d /dev ]] && source /missing"), "setup failed");
}

TEST(SetupLines, RunsJobAfterFalseTest) {
  for (const char* setup :
       {"[ -d /missing ] && cd /missing", "! [ -d / ] && cd /missing", "set -e\n[ -d /missing ] && cd /missing",
        "cd /; [ -f /missing ] && . /missing", "[ -d /missing ] && { cd /missing || exit 1; }",
        "{ [ -d /missing ] || [ -f /missing ]; } && cd /missing", "for f in /missing; do [ -f $f ] && . $f; done",
        "if [ -d /missing ]; then\n  cd /missing\nfi"}) {
    for (const char* shell : {"sh", "bash"}) EXPECT_EQ(run_job_after_setup(setup, shell), "ran\n") << setup;
  }
  EXPECT_EQ(run_job_after_setup("[[ -f /missing && -d / ]] && source /missing"), "ran\n");
  EXPECT_EQ(run_job_after_setup("[ -d / ] && N=1"), "ran 1\n");
}

TEST(SetupLines, AppliesArithmeticAssignmentToJobsBelow) {
  for (const char* setup :
       {"((N=3))", "(( N = (1 + 2) ))", "N=2\n((N++))", "N=6\n((N >>= 1))", "let N=3", "((1 < 2)) && N=3"}) {
    EXPECT_EQ(run_job_after_setup(setup), "ran 3\n") << setup;
  }
  EXPECT_EQ(run_job_after_setup("((N=0))"), "ran 0\n");  // its exit status is 1
}

}  // namespace
}  // namespace cuwarden::batch
