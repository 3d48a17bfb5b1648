#include "agent/tools/sanitize/findings.h"

#include <set>

#include "agent/tools/sanitize/record_description.h"
#include "agent/tools/sanitize/state.h"

namespace cuwarden::agent::sanitize {
namespace {

constexpr uint64_t kNodeFlag = uint64_t{1} << 63;
constexpr size_t kRememberedLaunchCount = 16384;  // the driver queues about 1,000 for each stream
constexpr size_t kMaxLongLaunchCount = 4096;
constexpr size_t kMaxFindingCount = 2000;

struct ReportedSite {
  const ProbeMemory* memory;
  uint64_t counter;
  uint32_t last_count;
  trace::InvalidAccess* diagnostic;
};

// A load of the fill pattern that is an error only if its launch stores a NaN, or the record of such a store.
struct PendingRecord {
  const ProbeMemory* memory;
  uint64_t counter;
  uint64_t launch_id;
  std::shared_ptr<KernelVariant> variant;
  std::optional<trace::InvalidAccess> load;
};

struct FindingRegistry {
  std::deque<CheckedLaunch> launches;
  std::map<uint64_t, CheckedLaunch> long_launches;  // by id; still running when `launches` wrapped around
  uint64_t launch_count = 0;
  std::map<uint64_t, std::weak_ptr<CheckedNode>> nodes;
  uint64_t node_count = 0;
  size_t node_limit = 1024;  // at which expired ones are dropped
  std::vector<ReportedSite> sites;
  std::vector<PendingRecord> pending_records;
  size_t finding_count = 0;
};

auto& findings = make_immortal<FindingRegistry>();

bool is_launch_running(const CheckedLaunch& launch) {
  return launch.stream != nullptr && launch.stream->get_id() == launch.operation.stream &&
         launch.stream->slot->completed < launch.operation.sequence;
}

std::optional<CheckedLaunch> find_launch(uint64_t id) {
  if (const auto found = findings.long_launches.find(id); found != findings.long_launches.end()) return found->second;
  if ((id & kNodeFlag) == 0) {
    const bool is_remembered = id < findings.launch_count && findings.launch_count - id <= kRememberedLaunchCount;
    return is_remembered ? std::optional(findings.launches[id % kRememberedLaunchCount]) : std::nullopt;
  }
  const auto found = findings.nodes.find(id);
  const auto node = found != findings.nodes.end() ? found->second.lock() : nullptr;
  if (!node) return std::nullopt;
  CheckedLaunch launch = *node;
  const trace::Operation& replay = *node->replay;
  trace::Operation& operation = launch.operation;
  operation.sequence = replay.sequence, operation.time = replay.time, operation.graph = replay.graph,
  operation.number = replay.number;
  operation.stream = replay.stream, operation.thread = replay.thread, operation.context = replay.context;
  if (operation.stack == 0) operation.stack = replay.stack;
  return launch;
}

void report_access(trace::InvalidAccess access, KernelVariant& variant, ProbeMemory& memory, uint64_t counter,
                   bool can_call_driver) {
  variant.has_uninitialized_input |=
      access.error == trace::AccessError::uninitialized && access.space == trace::CheckedSpace::global;
  // A counter that wraps around gives another record.
  if (std::ranges::contains(findings.sites, counter, &ReportedSite::counter)) return;
  if (++findings.finding_count > kMaxFindingCount) {
    get_process().header.truncated = true;
    return;
  }
  access.count = can_call_driver ? memory.read_counter(counter).value_or(1) : 1;
  const code::Cubin cubin = *code::Cubin::parse_image(variant.original_cubin);
  if (cubin.find_section(".debug_line")) save_kernel_cubin(cubin.get_bytes(), access.launch.kernel);
  if (void* stored = get_process().trace.add_diagnostic(access))
    findings.sites.push_back(
        {&memory, counter, static_cast<uint32_t>(access.count), static_cast<trace::InvalidAccess*>(stored)});
}

void process_record(const code::ProbeRecord& record, ProbeMemory& memory, bool can_call_driver) {
  const std::optional<CheckedLaunch> launch = find_launch(record.launch_id);
  if (!launch || record.site.site >= launch->variant->code.sites.size()) return record_internal_error();
  const uint64_t counter = launch->variant->site_counters + record.site.site * sizeof(uint32_t);
  const code::SiteKind kind = launch->variant->code.sites[record.site.site].kind;
  if (kind == code::SiteKind::stored_nan)
    return findings.pending_records.push_back({&memory, counter, record.launch_id, launch->variant});
  const std::optional<trace::InvalidAccess> access = describe_access(record, *launch, can_call_driver);
  if (!access) {
    if (can_call_driver) memory.reset_counter(counter);
  } else if (kind == code::SiteKind::uninitialized_float) {
    findings.pending_records.push_back({&memory, counter, record.launch_id, launch->variant, access});
  } else {
    report_access(*access, *launch->variant, memory, counter, can_call_driver);
  }
}

// Shared memory gets the pattern from global memory too, so a load from there is the better explanation.
void report_loads_before_nan(ProbeMemory& memory, bool can_call_driver) {
  std::vector<PendingRecord>& records = findings.pending_records;
  std::set<uint64_t> nan_launches;
  for (const PendingRecord& record : records) {
    if (!record.load) nan_launches.insert(record.launch_id);
  }
  for (const auto space : {trace::CheckedSpace::global, trace::CheckedSpace::shared}) {
    std::erase_if(records, [&](const PendingRecord& record) {
      const bool is_error = record.memory == &memory && record.load && record.load->space == space &&
                            nan_launches.contains(record.launch_id);
      if (is_error && (space == trace::CheckedSpace::global || !record.variant->has_uninitialized_input))
        report_access(*record.load, *record.variant, memory, record.counter, can_call_driver);
      return is_error;
    });
  }
}

// Their sites then write a record again.
void expire_pending_records(ProbeMemory& memory) {
  std::erase_if(findings.pending_records, [&](const PendingRecord& record) {
    if (record.memory != &memory) return false;
    const std::optional<CheckedLaunch> launch = find_launch(record.launch_id);
    if (launch && is_launch_running(*launch)) return false;
    memory.reset_counter(record.counter);
    return true;
  });
}

}  // namespace

std::pair<uint64_t, CheckedLaunch&> register_checked_launch() {
  if (findings.launches.size() < kRememberedLaunchCount) findings.launches.emplace_back();
  const uint64_t id = findings.launch_count++;
  CheckedLaunch& entry = findings.launches[id % kRememberedLaunchCount];
  if (id % kRememberedLaunchCount == 0)
    std::erase_if(findings.long_launches, [](const auto& kept) { return !is_launch_running(kept.second); });
  if (is_launch_running(entry) && findings.long_launches.size() < kMaxLongLaunchCount)
    findings.long_launches.emplace(id - kRememberedLaunchCount, entry);
  return {id, entry};
}

std::shared_ptr<CheckedNode> register_checked_node() {
  if (findings.nodes.size() >= findings.node_limit) {
    std::erase_if(findings.nodes, [](const auto& entry) { return entry.second.expired(); });
    findings.node_limit = std::max(findings.node_limit, 2 * findings.nodes.size());
  }
  auto node = std::make_shared<CheckedNode>();
  node->id = kNodeFlag | findings.node_count++;
  findings.nodes[node->id] = node;
  return node;
}

void process_records(ProbeMemory& memory, bool can_call_driver) {
  const size_t previous_count = findings.sites.size();
  if (!memory.has_record()) return;
  for (size_t count = 0; count < code::kProbeRecordCount && memory.has_record(); ++count)
    process_record(memory.take_record(), memory, can_call_driver);
  report_loads_before_nan(memory, can_call_driver);
  if (findings.sites.size() != previous_count) notify_monitor();
}

void update_counts(ProbeMemory& memory) {
  expire_pending_records(memory);
  for (ReportedSite& site : findings.sites) {
    if (site.memory != &memory) continue;
    const std::optional<uint32_t> count = memory.read_counter(site.counter);
    if (!count) return;
    std::atomic_ref(site.diagnostic->count) += *count - std::exchange(site.last_count, *count);
  }
}

void drop_counts(const Context& context) {
  std::erase_if(findings.pending_records,
                [&](const PendingRecord& record) { return &record.memory->get_context() == &context; });
  std::erase_if(findings.sites, [&](const ReportedSite& site) { return &site.memory->get_context() == &context; });
}

}  // namespace cuwarden::agent::sanitize
