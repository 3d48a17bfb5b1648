#include "gpu/device/xid_monitor.h"

#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/subprocess.h"
#include "gpu/device/helper_protocol.h"
#include "gpu/xid/log_sources.h"

namespace cuwarden::gpu {
namespace {

// Initializing NVML while a program creates its context delays that by 15 ms.
constexpr std::chrono::seconds kHelperDelay{1};

// An exception (13) names no process, but the Xid 43 that follows it does.
void assign_exception_processes(std::vector<XidEvent>& events) {
  for (XidEvent& exception : events) {
    if (exception.code != 13 || !exception.processes.empty() || !exception.uptime) continue;
    for (const XidEvent& stop : events) {
      if (stop.code == 43 && stop.pci == exception.pci && stop.uptime &&
          std::abs(*stop.uptime - *exception.uptime) < 10) {
        exception.processes.insert(exception.processes.end(), stop.processes.begin(), stop.processes.end());
      }
    }
  }
}

}  // namespace

struct XidMonitor::State {
  KernelLogReader kernel_log_reader;
  KernelLogReader nvml_reader;
  bool has_new_events = false;
  Fd messages = open_kernel_messages();
  Fd epoll_fd{epoll_create1(EPOLL_CLOEXEC)};
  std::chrono::steady_clock::time_point helper_start_time = std::chrono::steady_clock::now() + kHelperDelay;
  std::optional<Subprocess> helper;

  void add_event_source(int source) const {
    epoll_event event{.events = EPOLLIN};
    epoll_ctl(epoll_fd.get(), EPOLL_CTL_ADD, source, &event);
  }

  void handle_helper_line(std::string_view line) {
    const std::string terminated_line = std::string(line) + "\n";
    nvml_reader.feed_bytes(terminated_line);
    if (line.starts_with("NVRM: GPU at")) kernel_log_reader.feed_bytes(terminated_line);
    has_new_events |= line.starts_with('[');
  }

  void read_sources() {
    if (!helper && std::chrono::steady_clock::now() >= helper_start_time) {
      helper.emplace(SubprocessOptions{.argv = make_helper_command(kHelperCommand, {"xids"}),
                                       .timeout = std::chrono::nanoseconds::max(),
                                       .on_line = [this](std::string_view line) { handle_helper_line(line); }});
      add_event_source(helper->get_fd());
    }
    if (helper && helper->poll_status()) epoll_ctl(epoll_fd.get(), EPOLL_CTL_DEL, helper->get_fd(), nullptr);
    if (messages) has_new_events |= read_kernel_messages(messages, kernel_log_reader);
  }
};

XidMonitor::XidMonitor() : state_(std::make_unique<State>()) {
  lseek(state_->messages.get(), 0, SEEK_END);
  state_->add_event_source(state_->messages.get());
}

XidMonitor::~XidMonitor() = default;

int XidMonitor::get_fd() const { return state_->epoll_fd.get(); }

bool XidMonitor::poll_events() {
  state_->read_sources();
  return std::exchange(state_->has_new_events, false);
}

std::vector<XidEvent> XidMonitor::get_events() {
  state_->read_sources();
  const std::vector<XidEvent> logged = state_->kernel_log_reader.get_log().events;
  std::vector<XidEvent> events = logged;
  for (XidEvent& event : state_->nvml_reader.get_log().events) {
    const auto is_same = [&](const XidEvent& other) {
      return other.pci == event.pci && (event.lost ? other.lost : other.code == event.code) &&
             (event.code != kRecoveryActionXid || other.meaning.action >= event.meaning.action);
    };
    if (std::ranges::none_of(logged, is_same)) events.push_back(std::move(event));
  }
  assign_exception_processes(events);
  return events;
}

}  // namespace cuwarden::gpu
