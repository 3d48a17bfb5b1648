#include "supervise/process/job_request.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/file.h>
#include <sys/socket.h>

#include <array>

#include "support/temporary_directory.h"

namespace cuwarden::supervise {
namespace {

class JobRequestTest : public ::testing::Test {
 protected:
  JobRequestTest() {
    std::array<int, 2> socket_fds{};
    socketpair(AF_UNIX, SOCK_SEQPACKET, 0, socket_fds.data());
    proxy_socket = Fd(socket_fds[0]);
    supervisor_socket = Fd(socket_fds[1]);
  }

  Fd open_log() const { return open_file(directory / "log", O_WRONLY | O_CREAT); }
  static bool try_lock(const Fd& file) { return flock(file.get(), LOCK_EX | LOCK_NB) == 0; }

  testing::TemporaryDirectory directory;
  Fd proxy_socket, supervisor_socket;
};

TEST_F(JobRequestTest, PreservesAllBytesAndEmptyArguments) {
  const JobRequest full_request{
      "/session", "/out", {"sh", "", "\xff\n" + std::string(128 << 10, 'x'), ""}, {{"A", ""}, {"B", "="}}};
  for (const JobRequest& request : {full_request, JobRequest{.command = {"true"}}}) {
    ASSERT_TRUE(send_job_request(proxy_socket, request, open_log()));
    EXPECT_EQ(receive_job_request(supervisor_socket).value().request, request);
  }
}

TEST_F(JobRequestTest, KeepsLogLockedAfterSenderExits) {
  {
    const Fd log = open_log();
    ASSERT_TRUE(try_lock(log));
    ASSERT_TRUE(send_job_request(std::exchange(proxy_socket, Fd()), {.command = {"true"}}, log));
  }
  EXPECT_FALSE(try_lock(open_log()));
  std::optional<ReceivedJobRequest> received = receive_job_request(supervisor_socket);
  EXPECT_TRUE(received);
  EXPECT_FALSE(try_lock(open_log()));
  received.reset();
  EXPECT_TRUE(try_lock(open_log()));
  EXPECT_FALSE(receive_job_request(supervisor_socket));
}

TEST_F(JobRequestTest, FailsAfterReceiverExits) {
  supervisor_socket = Fd();
  EXPECT_FALSE(send_job_request(proxy_socket, {.command = {"true"}}, open_log()));
}

}  // namespace
}  // namespace cuwarden::supervise
