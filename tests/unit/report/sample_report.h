#pragma once

#include <gmock/gmock.h>
#include "report/report.h"

namespace cuwarden::report {

using namespace finding;  // NOLINT(google-build-using-namespace)
using ::testing::HasSubstr;
using ::testing::Not;

inline Report make_blur_report() {
  const Buffer buffer{.address = 0x7f3100bc0000,
                      .size = 262144,
                      .offset = 0,
                      .memory = trace::MemoryKind::device,
                      .allocated_at = {{"main", "/src/blur.cu", 70}}};
  const Argument pointer{.size = 8, .value = "0x7f3100bc0000", .pointer = buffer.address, .buffers = {buffer}};
  Finding finding{
      .kind = Kind::out_of_bounds,
      .summary = "out-of-bounds write in kernel blur",
      .details = {"Thread (9,0,0) of block (6,0,0) wrote 4 bytes, just past the end of argument 2 (256 KiB)."},
      .gpu = Gpu{1, "NVIDIA H100", "0000:3b:00"},
      .elapsed_time = std::chrono::minutes(192),
      .kernel = "blur",
      .location = Frame{"blur", "/src/blur.cu", 41, "out[z * plane + i] = sum;"},
      .launch = Launch{.grid = Dim3{8, 1, 1},
                       .block = Dim3{128, 1, 1},
                       .number = 2418,
                       .arguments = {pointer, pointer, {.size = 4, .value = "512"}},
                       .launched_at = {{"step", "/src/blur.cu", 88}}},
      .kind_details = FaultDetails{.access = {.block = Dim3{6, 0, 0}, .address = 0x7f3100c00000}, .buffer = buffer}};
  finding.get_details<FaultDetails>().buffer->offset = 262144;
  return {.findings = {finding},
          .notes = {"This is the third crash at this line."},
          .next_command = "cuwarden explain --html > crash.html"};
}

}  // namespace cuwarden::report
