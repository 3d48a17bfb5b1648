// Aggregates kernel log entries into a bounded number of events.
#pragma once

#include <map>
#include <tuple>

#include "gpu/xid/kernel_log.h"
#include "gpu/xid/log_line.h"

namespace cuwarden::gpu {

class XidAggregator {
 public:
  void add_entry(const XidLogEntry& entry, const Timestamp& time);
  void record_gpu_uuid(PciAddress pci, std::string_view uuid);
  KernelLog get_log() const;

 private:
  // Code, GPU and meaning. XidInfo::text is a string literal, so its address identifies it.
  using EventKey = std::tuple<std::optional<int>, std::optional<PciAddress>, const char*>;
  struct LatestBurst {
    size_t event_index = 0;
    int burst_count = 0;
    std::optional<double> seconds;
  };

  KernelLog log_;
  std::map<EventKey, LatestBurst> latest_bursts_;
  std::map<std::string, std::string> uuids_;
};

}  // namespace cuwarden::gpu
