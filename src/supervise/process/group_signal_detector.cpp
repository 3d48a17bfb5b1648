#include "supervise/process/group_signal_detector.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "supervise/process/inherited_descriptors.h"
#include "supervise/process/process_list.h"
#include "supervise/process/signal_state.h"

namespace cuwarden::supervise {
namespace {

[[noreturn]] void serve_signal_queries(int socket) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // Otherwise `pkill cuwarden` would be mistaken for a signal to the group.
  set_process_title("cuw-witness");
  release_inherited_descriptors();
  for (int signal = 0; recv(socket, &signal, sizeof signal, 0) > 0;) {
    const sigset_t signal_mask = make_signal_set({signal});
    const timespec timeout{.tv_nsec = 20'000'000};
    const int received_signal = TEMP_FAILURE_RETRY(sigtimedwait(&signal_mask, nullptr, &timeout));
    send(socket, &received_signal, sizeof received_signal, 0);
  }
  _exit(0);
}

}  // namespace

GroupSignalDetector::GroupSignalDetector() {
  std::array<int, 2> socket_fds{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, socket_fds.data()) != 0) return;
  socket_ = Fd(socket_fds[0]);
  const Fd child_socket(socket_fds[1]);
  const timeval timeout{.tv_sec = 1};
  setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
  pid_ = fork();
  if (pid_ != 0) return;
  socket_ = Fd();
  serve_signal_queries(child_socket.get());
}

GroupSignalDetector::~GroupSignalDetector() {
  // If it exited early, it may have been reaped with the orphans, and its pid reused.
  if (pid_ <= 0 || waitpid(pid_, nullptr, WNOHANG) != 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

bool GroupSignalDetector::has_received_signal(int signal) const {
  int received_signal = 0;
  while (recv(socket_.get(), &received_signal, sizeof received_signal, MSG_DONTWAIT) > 0)
    continue;  // discards late responses
  return send(socket_.get(), &signal, sizeof signal, MSG_NOSIGNAL) > 0 &&
         TEMP_FAILURE_RETRY(recv(socket_.get(), &received_signal, sizeof received_signal, 0)) > 0 &&
         received_signal == signal;
}

}  // namespace cuwarden::supervise
