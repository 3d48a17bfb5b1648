#include "batch/job_file/gpu_request.h"

#include <gmock/gmock.h>

#include "batch/job_file/parser.h"

namespace cuwarden::batch {
namespace {

using ::testing::ElementsAre;

TEST(GpuRequest, ExtractsLeadingGpuRequests) {
  EXPECT_THAT(parse_job_file("CUWARDEN_GPU_COUNT=2 a\nSEED=1 CUDA_VISIBLE_DEVICES=\"3,0\" B=2 b\n"),
              ElementsAre(JobLine{1, {2, ""}, "a"}, JobLine{2, {2, "3,0"}, "SEED=1 B=2 b"}));
}

TEST(GpuRequest, ExtractsGpuRequestsInEveryCommonForm) {
  for (const char* text :
       {"CUDA_VISIBLE_DEVICES=1 && a", "CUDA_VISIBLE_DEVICES=1; a", "export CUDA_VISIBLE_DEVICES=1;a"}) {
    EXPECT_THAT(parse_job_file(text), ElementsAre(JobLine{1, {1, "1"}, "a"})) << text;
  }
  EXPECT_THAT(
      parse_job_file("P=\"$PWD/a b\" CUWARDEN_GPU_COUNT=2 a\ncd x && env CUWARDEN_GPU_COUNT=3 a\n"
                     "echo CUWARDEN_GPU_COUNT=4\nCUDA_VISIBLE_DEVICES='0, 1' a"),
      ElementsAre(JobLine{1, {2, ""}, "P=\"$PWD/a b\" a"}, JobLine{2, {3, ""}, "cd x && env CUWARDEN_GPU_COUNT=3 a"},
                  JobLine{3, {}, "echo CUWARDEN_GPU_COUNT=4"}, JobLine{4, {2, "0,1"}, "a"}));
}

TEST(GpuRequest, AppliesASetupLinesRequestToTheJobsBelow) {
  EXPECT_THAT(parse_job_file("export CUDA_VISIBLE_DEVICES=1\na\nCUDA_VISIBLE_DEVICES=0 b\n"
                             "unset CUDA_VISIBLE_DEVICES\nc\nCUWARDEN_GPU_COUNT=2\nd"),
              ElementsAre(JobLine{2, {1, "1"}, "a", true}, JobLine{3, {1, "0"}, "b"}, JobLine{5, {}, "c"},
                          JobLine{7, {2, ""}, "d", true}));
}

TEST(GpuRequest, DetectsDeviceAssignmentThatIsNotARequest) {
  for (const JobLine& job : parse_job_file("cd x; CUDA_VISIBLE_DEVICES=1 a\nCUDA_VISIBLE_DEVICES=$N a\n"
                                           "CUDA_VISIBLE_DEVICES= a\nCUDA_VISIBLE_DEVICES=-1 a\n"
                                           "A='x CUDA_VISIBLE_DEVICES=1 y' a")) {
    EXPECT_EQ(job.request, GpuRequest()) << job.command;
    EXPECT_TRUE(sets_visible_devices(job.command)) << job.command;
  }
}

}  // namespace
}  // namespace cuwarden::batch
