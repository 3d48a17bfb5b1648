#include "gpu/xid/xid.h"

#include <gtest/gtest.h>

namespace cuwarden::gpu {
namespace {

XidEvent make_xid_event(int code, std::vector<NamedProcess> processes = {}) {
  return {.code = code,
          .pci = "0000:3b:00",
          .uuid = "GPU-a",
          .meaning = get_xid_meaning(code),
          .uptime = 100,
          .processes = std::move(processes)};
}

TEST(AttributeXid, MatchesPidInHostNamespace) {
  const JobIdentity job{.gpus = {"GPU-a"}, .pids = {7}, .faulted = true, .has_host_pids = true};
  EXPECT_EQ(attribute_xid(make_xid_event(31, {{7, "job"}}), job), XidAttribution::job);
  EXPECT_EQ(attribute_xid(make_xid_event(31, {{8, "job"}}), job), XidAttribution::other);
  EXPECT_EQ(attribute_xid(make_xid_event(31), job), XidAttribution::probably_job);
}

TEST(AttributeXid, ExcludesJobWithoutFaultOrOnOtherGpu) {
  EXPECT_EQ(attribute_xid(make_xid_event(13), {.gpus = {"GPU-a"}}), XidAttribution::other);
  EXPECT_EQ(attribute_xid(make_xid_event(13, {{7, "job"}}), {.gpus = {"GPU-a"}, .pids = {7}, .has_host_pids = true}),
            XidAttribution::other);
  EXPECT_EQ(attribute_xid(make_xid_event(13), {.gpus = {"GPU-b"}, .faulted = true}), XidAttribution::other);
  EXPECT_EQ(attribute_xid(make_xid_event(13), {.gpus = {"GPU-a"}, .faulted = true, .last_healthy_uptime = 200}),
            XidAttribution::other);
  EXPECT_EQ(attribute_xid(make_xid_event(79), {.gpus = {"GPU-b"}, .faulted = true}), XidAttribution::other);
}

TEST(AttributeXid, MatchesProcessNamesInContainer) {
  const JobIdentity job{.gpus = {"0000:3b:00"}, .pids = {7}, .faulted = true, .process_names = {"job"}};
  EXPECT_EQ(attribute_xid(make_xid_event(31, {{7, "other"}}), job), XidAttribution::other);
  EXPECT_EQ(attribute_xid(make_xid_event(31, {{9000, "job"}}), job), XidAttribution::probably_job);
}

TEST(AttributeXid, IgnoresNamedProcessOfHardwareError) {
  JobIdentity job{.gpus = {"GPU-a"}, .pids = {7}, .has_host_pids = true};
  EXPECT_EQ(attribute_xid(make_xid_event(119, {{7, "job"}}), job), XidAttribution::unaffected);
  EXPECT_EQ(attribute_xid(make_xid_event(109, {{8, "other"}}), job), XidAttribution::unaffected);
  job.faulted = true;
  EXPECT_EQ(attribute_xid(make_xid_event(119, {{8, "other"}}), job), XidAttribution::whole_gpu);
}

TEST(AttributeXid, FlagsOnlyMemoryErrorsThatCanCorruptJobData) {
  const JobIdentity job{.gpus = {"GPU-a"}, .pids = {7}, .has_host_pids = true};
  EXPECT_EQ(attribute_xid(make_xid_event(48), job), XidAttribution::whole_gpu);
  EXPECT_EQ(attribute_xid(make_xid_event(48, {{8, "other"}}), job), XidAttribution::unaffected);
  EXPECT_EQ(attribute_xid(make_xid_event(94, {{8, "other"}}), job), XidAttribution::other);
  XidEvent uncontained = make_xid_event(95, {{8, "other"}});
  EXPECT_EQ(attribute_xid(uncontained, job), XidAttribution::whole_gpu);
  uncontained.in_mig_instance = true;
  EXPECT_EQ(attribute_xid(uncontained, job), XidAttribution::unaffected);
}

TEST(AttributeXid, AppliesOnlyTheUvmErrorToEveryGpu) {
  const JobIdentity job{.gpus = {"GPU-a"}, .faulted = true};
  EXPECT_EQ(attribute_xid({.meaning = {.action = Action::reset_gpu}, .initialization_failed = true}, job),
            XidAttribution::other);
  EXPECT_EQ(attribute_xid({.meaning = {.action = Action::reboot}, .lost = true}, job), XidAttribution::other);
  EXPECT_EQ(attribute_xid({.meaning = {.action = Action::reboot}}, job), XidAttribution::whole_gpu);
}

}  // namespace
}  // namespace cuwarden::gpu
