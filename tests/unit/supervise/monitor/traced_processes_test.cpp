#include "supervise/monitor/traced_processes.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "support/temporary_directory.h"
#include "trace/writer.h"

namespace cuwarden::supervise {
namespace {

using testing::TemporaryDirectory;

TEST(TracedProcesses, PrunesExitedProcessesWithoutFaultOrWarning) {
  const TemporaryDirectory directory;
  const auto create_trace = [&](const std::string& name) {
    return trace::Writer::create_file(directory / (name + ".trace"), 13000);
  };
  const auto live = create_trace("live");
  create_trace("faulted")->get_header().fault_time = 1;
  create_trace("refused")->get_header().rejected_launches = 1;
  for (int i = 0; i < 30; ++i) create_trace("clean" + std::to_string(i));

  TracedProcesses traces(directory.get_path());
  traces.refresh_statuses();
  traces.prune_exited_processes();
  EXPECT_EQ(std::ranges::count_if(traces, &TracedProcess::alive), 1);
  EXPECT_EQ(list_directory(directory.get_path()).size(), 11);
  for (const char* retained_name : {"live.trace", "faulted.trace", "refused.trace", "clean29.trace"})
    EXPECT_TRUE(fs::exists(directory / retained_name)) << retained_name;

  for (TracedProcess& traced : traces) {
    if (traced.status.fault_time != 0) traced.fault_state = FaultState::closed;
  }
  traces.prune_exited_processes();
  EXPECT_FALSE(fs::exists(directory / "faulted.trace"));
}

}  // namespace
}  // namespace cuwarden::supervise
