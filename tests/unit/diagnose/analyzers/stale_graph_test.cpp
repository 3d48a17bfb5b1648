#include "unit/diagnose/incident_builder.h"

namespace cuwarden::diagnose {
namespace {

using StaleGraph = IncidentBuilder;

TEST_F(StaleGraph, WarnsOfReplayAfterFreeEvenIfAddressIsReused) {
  constexpr uint64_t kBuffer = 0x7f0000200000;
  allocate_buffer(kBuffer, 4096, 70);
  capture_kernel("_Z5scalePf", {kBuffer}, 72);
  free_buffer(kBuffer, 75);
  allocate_buffer(kBuffer, 4096, 76);
  get_process().diagnostics = {
      trace::StalePointer{get_process().graph_nodes.at(0), replay_graph(77), 0, kBuffer, get_process().freed.at(0)}};
  const Finding finding = get_only_finding();
  EXPECT_EQ(finding.summary, "graph 5 was replayed with a pointer to freed memory in kernel scale");
  EXPECT_EQ(finding.severity, Severity::warning);
  EXPECT_EQ(finding.launch->captured_at.at(0).line, 72);
  EXPECT_EQ(finding.find_buffer()->allocated_at.at(0).line, 70);
  EXPECT_EQ(finding.find_buffer()->freed_at.at(0).line, 75);
}

}  // namespace
}  // namespace cuwarden::diagnose
