#include "supervise/process/outcome.h"

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <csignal>

namespace cuwarden::supervise {
namespace {

TEST(Outcome, HasTheDocumentedStatus) {
  EXPECT_EQ(compute_outcome({.wait_status = W_EXITCODE(3, 0)}).status, 3);
  EXPECT_EQ(compute_outcome({.wait_status = W_EXITCODE(3, 0), .faulted = true}).status, 3);
  EXPECT_EQ(compute_outcome({.faulted = true}).status, 70);
  EXPECT_EQ(compute_outcome({.has_error_finding = true}).status, 70);
  EXPECT_EQ(compute_outcome({.wait_status = SIGKILL, .faulted = true, .terminated_by_supervisor = true}).status, 70);
  EXPECT_EQ(compute_outcome({.wait_status = W_EXITCODE(1, 0), .hung = true}).status, 124);
  EXPECT_EQ(compute_outcome({.wait_status = SIGSEGV}).signal, SIGSEGV);
  EXPECT_EQ(compute_outcome({.wait_status = SIGKILL, .kill_requested = true}).signal, SIGINT);
}

}  // namespace
}  // namespace cuwarden::supervise
