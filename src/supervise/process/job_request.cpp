#include "supervise/process/job_request.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

#include "base/text.h"
#include "core/descriptor_passing.h"

namespace cuwarden::supervise {

// The payload is NUL-terminated fields: both directories, variable names and values, an empty name, and the command.
bool send_job_request(const Fd& socket, const JobRequest& request, const Fd& log) {
  std::string bytes;
  const auto append_fields = [&](const auto&... fields) { (bytes.append(fields).push_back('\0'), ...); };
  append_fields(request.session_directory.native(), request.output_directory.native());
  for (const auto& [name, value] : request.variables) append_fields(name, value);
  append_fields(std::string());
  for (const std::string& field : request.command) append_fields(field);
  return send_descriptor(socket.get(), bytes, log.get());
}

std::optional<ReceivedJobRequest> receive_job_request(const Fd& socket) {
  const ssize_t size = TEMP_FAILURE_RETRY(recv(socket.get(), nullptr, 0, MSG_PEEK | MSG_TRUNC));
  if (size <= 0) return {};
  std::string bytes(size, '\0');
  Fd log(receive_descriptor(socket.get(), bytes));
  if (!log) return {};

  const std::vector<std::string> fields = split_string(bytes, '\0');
  JobRequest request{.session_directory = fields[0], .output_directory = fields[1]};
  auto field = fields.begin() + 2;
  for (; !field->empty(); field += 2) request.variables[field[0]] = field[1];
  request.command.assign(field + 1, fields.end());
  return ReceivedJobRequest{std::move(request), std::move(log)};
}

}  // namespace cuwarden::supervise
