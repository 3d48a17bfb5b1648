// The message in which a JobExecutor passes an attempt to a running supervisor.
#pragma once

#include <optional>

#include "base/files.h"
#include "supervise/process/spawn.h"

namespace cuwarden::supervise {

struct JobRequest {
  fs::path session_directory;
  fs::path output_directory;
  std::vector<std::string> command;
  EnvironmentVariables variables;

  bool operator==(const JobRequest&) const = default;
};

struct ReceivedJobRequest {
  JobRequest request;
  Fd log;
};

// `socket` is a SOCK_SEQPACKET socket. `log` is passed as a descriptor, so a lock on it is held throughout. Returns
// false if the message cannot be sent.
bool send_job_request(const Fd& socket, const JobRequest& request, const Fd& log);

// Blocks until a request arrives. Returns nullopt once the sender has closed the socket.
std::optional<ReceivedJobRequest> receive_job_request(const Fd& socket);

}  // namespace cuwarden::supervise
