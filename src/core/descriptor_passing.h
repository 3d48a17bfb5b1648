// Passes a file descriptor, with a non-empty payload, over a Unix socket that preserves message boundaries.
#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <span>

namespace cuwarden {

// A payload, and a control buffer for one descriptor.
struct DescriptorMessage {
  explicit DescriptorMessage(std::span<char> payload) : data{payload.data(), payload.size()} {}
  DescriptorMessage(const DescriptorMessage&) = delete;

  cmsghdr* get_control_header() { return reinterpret_cast<cmsghdr*>(control.data()); }

  iovec data;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

// Returns false if the message cannot be sent. Never raises SIGPIPE.
inline bool send_descriptor(int socket, std::span<char> payload, int descriptor) {
  DescriptorMessage message(payload);
  cmsghdr* rights = message.get_control_header();
  *rights = {.cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
  return TEMP_FAILURE_RETRY(sendmsg(socket, &message.header, MSG_NOSIGNAL)) > 0;
}

// Blocks until a message arrives. Returns its descriptor, which is close-on-exec, or -1 if it has none or does not fill
// `payload`.
inline int receive_descriptor(int socket, std::span<char> payload) {
  DescriptorMessage message(payload);
  const ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &message.header, MSG_CMSG_CLOEXEC));
  const cmsghdr* rights = message.get_control_header();
  int descriptor = -1;
  if (size == std::ssize(payload) && rights->cmsg_type == SCM_RIGHTS) {
    std::memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
  }
  return descriptor;
}

}  // namespace cuwarden
