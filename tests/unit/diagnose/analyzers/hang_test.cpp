#include "unit/diagnose/incident_builder.h"

namespace cuwarden::diagnose {
namespace {

using incident::Trigger;

class Hang : public IncidentBuilder {
 protected:
  Hang() {
    incident.job.trigger = Trigger::hang;
    incident.job.stall_timeout = std::chrono::seconds(30);
  }

  void launch_stalled_kernel(const std::string& symbol) {
    const trace::OperationRecord& queued = launch_kernel(symbol);
    get_process().streams = {
        {.id = 1, .context = 1, .queued = queued.sequence, .progress_time = queued.time, .running = true}};
  }

  Finding diagnose_after_timeout() {
    now += 30 * kSecond;
    return get_only_finding();
  }
};

TEST_F(Hang, GroupsThreadsByLineWithDivergentThreadFirst) {
  load_dump("hang");
  const Finding finding = diagnose_after_timeout();
  EXPECT_EQ(finding.kind, Kind::hang);
  EXPECT_EQ(finding.kernel, "wait_for_flag");
  EXPECT_THAT(finding.location->line, ::testing::AnyOf(44, 45, 46));
  EXPECT_EQ(finding.get_details<HangDetails>().divergent_thread, (Dim3{5, 0, 0}));
  EXPECT_THAT(join_sentences(finding),
              ::testing::ContainsRegex("^1 thread spins at line 4.; .* at the barrier on line 48"));
}

TEST_F(Hang, ReportsStallAsWarningWithKernelName) {
  incident.job.trigger = Trigger::stall;
  launch_stalled_kernel("_Z4spinv");
  const Finding finding = diagnose_after_timeout();
  EXPECT_EQ(finding.summary, "kernel spin has been running for 30 s");
  EXPECT_EQ(finding.severity, Severity::warning);
  EXPECT_THAT(finding.inferred, IsEmpty());
}

TEST_F(Hang, DistinguishesBlockedDriverCallFromIdleGpu) {
  incident.job.trigger = Trigger::inspect;
  get_process().threads = {{.tid = 7, .call = "cuMemAlloc", .call_start_time = now, .stack = add_stack_at_line(12)}};
  EXPECT_THAT(diagnose_after_timeout().summary, HasSubstr("GPU is idle"));
  get_process().threads.front().in_driver = true;
  const Finding finding = diagnose_after_timeout();
  EXPECT_THAT(finding.summary, HasSubstr("stuck in the driver, in cuMemAlloc"));
  EXPECT_EQ(finding.get_details<HangDetails>().host_threads.at(0).stack.at(0).line, 12);
}

TEST_F(Hang, SelectsRankThatOthersWaitFor) {
  for (int rank = 0; rank < 4; ++rank) {
    add_process(200 + rank, rank);
    if (rank != 2) launch_stalled_kernel("ncclDevKernel_AllReduce");
  }
  const Finding finding = diagnose_after_timeout();
  EXPECT_EQ(finding.rank, 2);
  EXPECT_EQ(finding.severity, Severity::error);
  EXPECT_EQ(finding.related_processes.size(), 4);
}

TEST_F(Hang, DoesNotSelectIdleLauncher) {
  for (int rank = 0; rank < 3; ++rank) {
    add_process(200 + rank, rank);
    launch_stalled_kernel(rank == 1 ? "_Z3oddv" : "_Z5usualv");
  }
  EXPECT_EQ(diagnose_after_timeout().kernel, "odd");
}

TEST_F(Hang, ReportsLastKernelOfUnfinishedRun) {
  incident.job.trigger = Trigger::unfinished;
  incident.job.last_kernel = "_Z4spinv";
  EXPECT_EQ(get_only_finding().kind, Kind::unfinished);
  EXPECT_EQ(get_only_finding().kernel, "spin");
}

}  // namespace
}  // namespace cuwarden::diagnose
