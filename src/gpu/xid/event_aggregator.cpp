#include "gpu/xid/event_aggregator.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <ranges>

namespace cuwarden::gpu {
namespace {

constexpr double kBurstGapSeconds = 10;  // a longer gap between entries ends a burst
constexpr int kMaxBurstsPerKey = 20;     // the last burst absorbs all later entries
constexpr size_t kMaxEvents = 1000;      // half are reserved for keys that have no event yet
constexpr size_t kMaxEventDetails = 16;

constexpr int kExceptionXid = 13;
constexpr int kPageFaultXid = 31;

XidEvent create_event(const XidLogEntry& entry, const Timestamp& time) {
  const std::string_view line = entry.message.substr(0, entry.message.find_first_of("\r\n`"));
  XidEvent event{.code = entry.code,
                 .pci = entry.pci ? entry.pci->to_string() : "",
                 .meaning = make_xid_meaning(entry.info),
                 .lost = entry.lost,
                 .initialization_failed = entry.initialization_failed,
                 .in_mig_instance = entry.in_mig_instance,
                 .count = 0,
                 .message = std::string(line.substr(0, line.find_last_not_of(" \t") + 1)),
                 .time_text = std::string(time.text)};
  if (time.uptime && !time.time_of_day) event.time_text = std::format("{:.3f} s after boot", *time.uptime);
  if (entry.code == kPageFaultXid) {
    event.address = parse_fault_address(entry.message);
    event.write = parse_fault_is_write(entry.message);
  }
  return event;
}

void update_event(XidEvent& event, const XidLogEntry& entry, const Timestamp& time) {
  ++event.count;
  event.uptime = time.uptime;
  event.in_mig_instance &= entry.in_mig_instance;
  if (event.address && event.address != parse_fault_address(entry.message)) event.address.reset();
  if (event.write && event.write != parse_fault_is_write(entry.message)) event.write.reset();
  if (entry.pid && std::ranges::find(event.processes, *entry.pid, &NamedProcess::pid) == event.processes.end()) {
    if (event.processes.size() == kMaxEventDetails)
      event.processes.erase(event.processes.begin(), event.processes.begin() + kMaxEventDetails / 2);
    event.processes.push_back({*entry.pid, std::string(entry.process)});
  }
  if (entry.code == kExceptionXid && event.units.size() < kMaxEventDetails) {
    const std::string_view unit = parse_fault_unit(entry.message);
    if (!unit.empty() && std::ranges::find(event.units, unit) == event.units.end()) event.units.emplace_back(unit);
  }
}

}  // namespace

void XidAggregator::add_entry(const XidLogEntry& entry, const Timestamp& time) {
  log_.action = std::max(log_.action, entry.info.action);
  const EventKey key{entry.code, entry.pci, entry.info.text.data()};
  auto found = latest_bursts_.find(key);
  if (found == latest_bursts_.end()) {
    if (log_.events.size() >= kMaxEvents) {
      ++log_.dropped_line_count;
      return;
    }
    found = latest_bursts_.emplace(key, LatestBurst{}).first;
  }
  LatestBurst& latest = found->second;
  const std::optional<double> seconds = time.uptime ? time.uptime : time.time_of_day;
  const bool is_after_gap = seconds && latest.seconds && std::abs(*seconds - *latest.seconds) > kBurstGapSeconds;
  if (latest.burst_count == 0 ||
      (is_after_gap && latest.burst_count < kMaxBurstsPerKey && log_.events.size() < kMaxEvents / 2)) {
    latest.event_index = log_.events.size();
    ++latest.burst_count;
    log_.events.push_back(create_event(entry, time));
  }
  latest.seconds = seconds;
  update_event(log_.events[latest.event_index], entry, time);
}

void XidAggregator::record_gpu_uuid(PciAddress pci, std::string_view uuid) {
  if (uuids_.size() >= kMaxEvents) return;
  // If the log spans a card replacement, the address is ambiguous and gets no UUID.
  const auto [entry, is_new] = uuids_.emplace(pci.to_string(), uuid);
  if (!is_new && entry->second != uuid) entry->second.clear();
}

KernelLog XidAggregator::get_log() const {
  KernelLog log = log_;
  // Drops the "fallen off the bus" message that duplicates an Xid 79.
  std::erase_if(log.events, [&](const XidEvent& event) {
    return event.lost && !event.code && std::ranges::any_of(log_.events, [&](const XidEvent& other) {
             return other.lost && other.code && (other.pci == event.pci || event.pci.empty());
           });
  });
  // "WPR2 already up" has no address. The "RmInitAdapter failed" that follows it names the GPU.
  std::string next_failed_pci;
  for (XidEvent& event : log.events | std::views::reverse) {
    if (event.initialization_failed && event.pci.empty()) event.pci = next_failed_pci;
    if (event.initialization_failed) next_failed_pci = event.pci;
    if (const auto uuid_entry = uuids_.find(event.pci); uuid_entry != uuids_.end()) event.uuid = uuid_entry->second;
  }
  return log;
}

}  // namespace cuwarden::gpu
