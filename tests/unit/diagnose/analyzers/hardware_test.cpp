#include "unit/diagnose/incident_builder.h"

namespace cuwarden::diagnose {
namespace {

class Hardware : public IncidentBuilder {
 protected:
  Hardware() {
    record_fault(719);
    incident.machine.gpus = {{{.index = 3, .pci = "0000:3b:00"}}};
  }

  incident::GpuEvidence& get_evidence() { return incident.machine.gpus.front(); }
  void add_xid(int code, gpu::XidAttribution attribution) {
    incident.machine.xids.push_back(
        {{.code = code, .pci = "0000:3b:00", .meaning = gpu::get_xid_meaning(code)}, attribution});
  }
  std::string join_notes() { return join_nonempty(build_report().notes, " "); }
};

TEST_F(Hardware, ReportsSevereXidAsRootCause) {
  add_xid(43, gpu::XidAttribution::job);
  add_xid(48, gpu::XidAttribution::whole_gpu);
  const Report result = build_report();
  EXPECT_EQ(result.findings.at(0).get_details<HardwareDetails>().xid, 48);
  EXPECT_EQ(result.findings.at(0).gpu->index, 3);
  EXPECT_EQ(result.action, RecoveryAction::reset_gpu);
  EXPECT_EQ(result.next_command, "cuwarden recover --gpu 0000:3b:00");
}

TEST_F(Hardware, IgnoresXidOfAnotherJob) {
  add_xid(31, gpu::XidAttribution::other);
  EXPECT_EQ(get_only_finding().kind, Kind::launch_failed);
}

TEST_F(Hardware, IgnoresXid13WithoutRecordedFault) {
  add_xid(13, gpu::XidAttribution::job);
  EXPECT_TRUE(build_report().findings.at(1).get_details<HardwareDetails>().is_redundant);
  get_process().fault_time = 0;
  EXPECT_THAT(build_report().findings, IsEmpty());
}

TEST_F(Hardware, ReportsFailedSelfTestFirst) {
  get_evidence().test = {.verdict = gpu::Verdict::pass, .detail = "no GPU fault found (132 of 132 SMs)"};
  EXPECT_THAT(join_notes(), HasSubstr("no GPU fault found"));
  get_evidence().test = {.verdict = gpu::Verdict::fail, .detail = "SM 17 gave a wrong result"};
  EXPECT_EQ(build_report().findings.at(0).kind, Kind::gpu_faulty);
}

TEST_F(Hardware, NotesRecurrenceOtherProgramsAndTemperature) {
  get_evidence().earlier_faults = {{"a", "1", "illegal-address"}, {"b", "2", "illegal-instruction"}};
  get_evidence().gpu.temperature = 91;
  get_evidence().gpu.slowdown_temperature = 92;
  EXPECT_THAT(join_notes(), HasSubstr("2 different programs"));
  EXPECT_THAT(join_notes(), HasSubstr("91 C"));
  incident.job.earlier_fingerprints[get_only_finding().fingerprint] = 2;
  EXPECT_THAT(join_notes(), HasSubstr("third crash"));
  EXPECT_THAT(join_notes(), Not(HasSubstr("different programs")));
}

}  // namespace
}  // namespace cuwarden::diagnose
