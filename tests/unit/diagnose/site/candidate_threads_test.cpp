#include "diagnose/site/candidate_threads.h"

#include <gtest/gtest.h>

#include "unit/diagnose/site/dump_fixtures.h"

namespace cuwarden::diagnose {
namespace {

TEST(FindCandidateThreads, RecoversRegisterValuesThatTheGpuComputed) {
  size_t compared = 0;
  for (const char* name : {"far_read", "misaligned", "shared", "gpu_cases/debug_build", "gpu_cases/three_dimensions"}) {
    const dump::Device device = read_dump_state(name).devices.at(0);
    const dump::Warp& warp = device.warps.at(0);
    dump::Warp without_registers = warp;
    for (dump::Lane& lane : without_registers.lanes) lane.registers.resize(1);
    CodeIndex code_index(device);
    for (const CandidateThread& candidate :
         find_candidate_threads(device, without_registers, code_index.find_location(warp.lanes[0].pc).value())) {
      const std::vector<uint32_t>& actual = warp.lanes[candidate.lane->number].registers;
      for (size_t reg = 1; reg < actual.size(); ++reg) {
        EXPECT_EQ(candidate.recovered.deduced[reg].value_or(actual[reg]), actual[reg]) << name << " R" << reg;
        compared += candidate.recovered.deduced[reg].has_value();
      }
    }
  }
  EXPECT_GT(compared, 500);
}

}  // namespace
}  // namespace cuwarden::diagnose
