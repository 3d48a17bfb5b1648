// Tests the scheduler together with the job table, on a simulated clock.
#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "batch/core/scheduler.h"

namespace cuwarden::batch {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using namespace std::chrono_literals;

struct SimulatedMachine {
  SimulatedMachine(const std::vector<std::string>& gpus, int job_count, SchedulingPolicy policy = {})
      : scheduler(gpus, policy) {
    for (int line_number = 1; line_number <= job_count; ++line_number) job_table.add_job({}, line_number);
  }

  std::vector<JobId> start_jobs() {
    std::vector<JobId> started_jobs;
    while (const auto placement = scheduler.find_placement(job_table.get_queue(), now)) {
      Attempt attempt = job_table.make_next_attempt(placement->job_id);
      attempt.gpus = join_list(placement->gpus);
      job_table.record_attempt(attempt);
      scheduler.record_job_start(placement->gpus);
      started_jobs.push_back(attempt.job_id);
    }
    return started_jobs;
  }

  void finish_job(JobId id, JobState state = JobState::succeeded) {
    Attempt result = get_attempt(id);
    result.state = state;
    result.is_suspect = false;
    result.unconfirmed_gpus = result.gpus;
    scheduler.record_job_end(split_list(result.gpus), state, now);
    job_table.record_attempt(result);
  }

  std::vector<std::string> start_tests() {
    const std::vector<std::string> gpus = scheduler.begin_tests(job_table, now);
    for (const std::string& gpu : gpus) job_table.record_test_start(gpu);
    return gpus;
  }

  void pass_test(const std::string& gpu) {
    scheduler.record_test_pass(gpu, now);
    job_table.record_test_pass(gpu);
  }

  void fail_test(const std::string& gpu) {
    scheduler.quarantine_gpu(gpu);
    job_table.mark_results_suspect(gpu);
  }

  std::vector<JobId> pass_tests_and_start_jobs() {
    for (const std::string& gpu : start_tests()) pass_test(gpu);
    return start_jobs();
  }

  const Attempt& get_attempt(JobId id) const { return job_table.get_job(id).attempt; }

  JobTable job_table;
  Scheduler scheduler;
  TimePoint now;
};

TEST(Scheduler, TestsGpuBeforeFirstJobPeriodicallyAndAfterLastJob) {
  SimulatedMachine machine({"A"}, 3);
  EXPECT_THAT(machine.start_jobs(), IsEmpty());
  EXPECT_THAT(machine.pass_tests_and_start_jobs(), ElementsAre(1));
  machine.finish_job(1);
  EXPECT_THAT(machine.start_jobs(), ElementsAre(2));
  machine.now += 11min;
  EXPECT_THAT(machine.start_tests(), IsEmpty());
  machine.finish_job(2);
  EXPECT_THAT(machine.start_jobs(), IsEmpty());
  EXPECT_THAT(machine.pass_tests_and_start_jobs(), ElementsAre(3));
  machine.finish_job(3);
  EXPECT_FALSE(machine.scheduler.is_done(machine.job_table));
  machine.pass_tests_and_start_jobs();
  EXPECT_TRUE(machine.scheduler.is_done(machine.job_table));
}

TEST(Scheduler, RequeuesCrashedJobAndMarksResultsSuspectAfterFailedTest) {
  SimulatedMachine machine({"A", "B"}, 5);
  machine.pass_tests_and_start_jobs();
  machine.finish_job(1, JobState::crashed);
  EXPECT_THAT(machine.pass_tests_and_start_jobs(), ElementsAre(3));
  machine.finish_job(3);
  machine.start_jobs();
  machine.finish_job(4, JobState::crashed);
  EXPECT_THAT(machine.start_tests(), ElementsAre("A"));
  machine.finish_job(2);
  EXPECT_THAT(machine.start_jobs(), ElementsAre(5)) << "B does not wait for A's test";
  machine.fail_test("A");

  EXPECT_EQ(machine.get_attempt(1).state, JobState::crashed);
  EXPECT_FALSE(machine.get_attempt(1).is_suspect);
  EXPECT_FALSE(machine.get_attempt(2).is_suspect);
  EXPECT_TRUE(machine.get_attempt(3).is_suspect);
  machine.finish_job(5);
  EXPECT_THAT(machine.start_jobs(), ElementsAre(4));
  EXPECT_EQ(machine.get_attempt(4).gpus, "B");
  EXPECT_EQ(machine.job_table.rerun_jobs(RerunFilter::suspect), 1);
}

TEST(Scheduler, DoesNotConfirmJobThatOverlappedTest) {
  SimulatedMachine machine({"A"}, 3, {.jobs_per_gpu = 2});
  machine.pass_tests_and_start_jobs();
  machine.finish_job(1, JobState::hung);
  machine.start_tests();
  machine.finish_job(2);
  machine.pass_test("A");
  machine.start_jobs();
  machine.fail_test("A");
  machine.finish_job(3);
  EXPECT_FALSE(machine.get_attempt(1).is_suspect);
  EXPECT_TRUE(machine.get_attempt(2).is_suspect);
  EXPECT_TRUE(machine.get_attempt(3).is_suspect);
}

TEST(Scheduler, StopsRequeuingJobAfterTwoGpuFailures) {
  SimulatedMachine machine({"A", "B", "C"}, 1);
  machine.job_table.rerun_jobs(RerunFilter::suspect);
  while (!machine.pass_tests_and_start_jobs().empty()) {
    const std::string gpu = machine.get_attempt(1).gpus;
    machine.finish_job(1, JobState::crashed);
    machine.fail_test(gpu);
  }
  EXPECT_EQ(machine.get_attempt(1).number, 2);
  EXPECT_EQ(machine.scheduler.count_slots(), 1);
}

TEST(Scheduler, BacksOffGpuThatPassesTestsButFailsEveryJob) {
  SimulatedMachine machine({"A", "B"}, 1000);
  machine.pass_tests_and_start_jobs();  // job 2 occupies B for a day
  machine.finish_job(1, JobState::failed);
  for (; machine.now < TimePoint(24h); machine.now += 1min) {
    for (const JobId id : machine.pass_tests_and_start_jobs()) machine.finish_job(id, JobState::failed);
  }
  EXPECT_GT(machine.job_table.get_queue().begin()->second.size(), 970);
}

TEST(Scheduler, SkipsBackoffWhenJobsCrashOnEveryGpu) {
  SimulatedMachine machine({"A", "B"}, 200);
  for (int round = 0; round < 100; ++round) {
    const std::vector<JobId> started_jobs = machine.pass_tests_and_start_jobs();
    ASSERT_EQ(started_jobs.size(), 2) << round;
    for (const JobId id : started_jobs) machine.finish_job(id, JobState::crashed);
  }
}

TEST(Scheduler, SchedulesMultiGpuJobPastBlockedPinnedJob) {
  SimulatedMachine machine({"A", "B", "C"}, 0);
  machine.scheduler.register_named_gpus("0", {"A"});
  for (const GpuRequest& request : {GpuRequest{1, "0"}, {1, "0"}, {}, {2, ""}, {}})
    machine.job_table.add_job(request, 1);
  EXPECT_THAT(machine.pass_tests_and_start_jobs(), ElementsAre(1, 3));
  machine.finish_job(3);
  EXPECT_THAT(machine.start_jobs(), ElementsAre(4));
  EXPECT_EQ(machine.get_attempt(4).gpus, "B,C");
}

TEST(Scheduler, RetriesInconclusiveTestOnIdleGpuUntilUntestable) {
  SimulatedMachine machine({"A"}, 3, {.jobs_per_gpu = 2});
  machine.pass_tests_and_start_jobs();
  machine.finish_job(1, JobState::crashed);
  machine.start_tests();
  machine.scheduler.record_inconclusive_test("A", machine.now);
  EXPECT_THAT(machine.start_tests(), IsEmpty());
  machine.finish_job(2);
  for (; !machine.scheduler.is_done(machine.job_table); machine.now += 1h) {
    ASSERT_THAT(machine.start_jobs(), IsEmpty());
    ASSERT_THAT(machine.start_tests(), ElementsAre("A"));
    machine.scheduler.record_inconclusive_test("A", machine.now);
  }
  EXPECT_EQ(machine.scheduler.get_gpu("A").state, GpuState::untestable);
}

TEST(Scheduler, RecoversGpuOnlyIfEnabledAndIdle) {
  for (const bool is_enabled : {false, true}) {
    SimulatedMachine machine({"A"}, 1, {.recover_gpus = is_enabled});
    machine.pass_tests_and_start_jobs();
    machine.fail_test("A");
    EXPECT_THAT(machine.scheduler.begin_recoveries(), IsEmpty());
    machine.finish_job(1, JobState::queued);
    EXPECT_EQ(machine.scheduler.begin_recoveries().size(), is_enabled ? 1 : 0);
  }
}

// For any order of events: the batch finishes, no GPU exceeds its job limit, and every affected result is suspect.
TEST(Scheduler, MarksEveryResultOfFaultyGpuSuspect) {
  EXPECT_TRUE(rc::check([] {
    const auto generate_below = [](size_t limit) { return *rc::gen::resize(100, rc::gen::inRange<size_t>(0, limit)); };
    const SchedulingPolicy policy{.jobs_per_gpu = static_cast<int>(1 + generate_below(3)),
                                  .test_interval = generate_below(3) * 2min};
    SimulatedMachine machine({"A", "B", "C"}, 0, policy);
    for (int line = 1; line <= 20; ++line) machine.job_table.add_job({generate_below(4) == 0 ? 2 : 1}, line);
    const size_t failure_step = generate_below(60);
    std::set<std::pair<JobId, int>> affected_attempts;
    std::map<std::string, bool> tests;  // and whether each will pass

    for (size_t step = 0; !machine.scheduler.is_done(machine.job_table); ++step, machine.now += 1min) {
      RC_ASSERT(step < 1000U);
      machine.start_jobs();
      for (const std::string& gpu : machine.start_tests()) tests[gpu] = gpu != "B" || step < failure_step;
      for (const Scheduler::Gpu& gpu : machine.scheduler.get_gpus()) RC_ASSERT(gpu.job_count <= policy.jobs_per_gpu);

      const std::vector running(machine.job_table.get_running_jobs().begin(),
                                machine.job_table.get_running_jobs().end());
      if (running.empty() && tests.empty()) continue;
      if (const size_t event = generate_below(running.size() + tests.size()); event < running.size()) {
        const batch::Attempt& attempt = machine.get_attempt(running[event]);
        if (step >= failure_step && attempt.gpus.find('B') != attempt.gpus.npos)
          affected_attempts.emplace(attempt.job_id, attempt.number);
        machine.finish_job(attempt.job_id, *rc::gen::element(JobState::succeeded, JobState::succeeded, JobState::failed,
                                                             JobState::crashed));
      } else {
        const auto test = tests.extract(std::next(tests.begin(), event - running.size()));
        test.mapped() ? machine.pass_test(test.key()) : machine.fail_test(test.key());
      }
    }
    for (const Job& job : machine.job_table.get_jobs()) {
      RC_ASSERT(is_finished(job.attempt.state) && job.attempt.unconfirmed_gpus.empty());
      RC_ASSERT(job.attempt.is_suspect || !affected_attempts.contains({job.attempt.job_id, job.attempt.number}));
    }
  }));
}

}  // namespace
}  // namespace cuwarden::batch
