#include "incident/collect/trace_filter.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "incident/collect/allocation_filter.h"
#include "incident/collect/call_sites.h"
#include "incident/collect/operation_filter.h"

namespace cuwarden::incident {
namespace {

// Keeps the most recent failures, and the last of each kind of error, so that many handled errors cannot evict it.
void filter_failures(Process& process, const FilterLimits& limits) {
  std::vector<trace::FailedCall> kept;
  std::set<std::pair<int, bool>> kinds;
  for (const trace::FailedCall& failure : process.failures | std::views::reverse) {
    const bool new_kind = kinds.emplace(failure.error, failure.sequence != 0).second;
    if (new_kind || kept.size() < limits.failures) kept.push_back(failure);
  }
  process.failures.assign(kept.rbegin(), kept.rend());
}

// The kernels and stacks that a set of records references.
struct ReferencedIds {
  std::set<trace::Id> kernels;
  std::set<trace::Id> stacks;

  void operator()(const trace::Operation& operation) {
    kernels.insert(operation.kernel);
    stacks.insert(operation.stack);
  }
  void operator()(const trace::Allocation& allocation) {
    stacks.insert({allocation.allocated_stack, allocation.freed_stack});
  }
  void operator()(const trace::StalePointer& stale_pointer) {
    add_records(stale_pointer.node, stale_pointer.replay, stale_pointer.buffer);
  }
  void operator()(const trace::LongLaunch& long_launch) { add_records(long_launch.launch); }
  void operator()(const trace::CorruptedCanary& canary) { add_records(canary.buffer); }
  void operator()(const trace::ResultMismatch& mismatch) { add_records(mismatch.launch, mismatch.buffer); }
  void operator()(const trace::DoubleFree& double_free) {
    add_records(double_free.buffer);
    stacks.insert(double_free.stack);
  }
  void operator()(const trace::InvalidAccess& access) { add_records(access.launch, access.buffer); }
  void operator()(const trace::UncheckedKernel& unchecked) { kernels.insert(unchecked.kernel); }
  void add_records(const auto&... records) { ((*this)(records), ...); }
};

void drop_unused_definitions(Process& process, const FilterLimits& limits) {
  ReferencedIds references;
  auto& [kernels, stacks] = references;
  for (const auto* list : {&process.operations, &process.graph_nodes})
    std::ranges::for_each(*list, std::ref(references));
  for (const auto* list : {&process.live, &process.freed}) std::ranges::for_each(*list, std::ref(references));
  for (const trace::Diagnostic& diagnostic : process.diagnostics) std::visit(references, diagnostic);
  for (const auto& [index, evidence] : process.access_evidence) stacks.insert(evidence.replay_stack);
  for (const trace::FailedCall& failure : process.failures) stacks.insert(failure.stack);
  for (const trace::Thread& thread : process.threads) stacks.insert(thread.stack);
  for (const CallSite& site : process.call_sites) stacks.insert(site.stack);
  size_t rejected_count = 0;
  for (const auto& [id, kernel] : process.kernels) {
    const bool never_ran = kernel.rejected_count > 0 && kernel.rejected_count == kernel.launch_count;
    if ((never_ran || kernel.unretried_launch) && ++rejected_count <= limits.failures) kernels.insert(id);
    if (kernel.unretried_launch && kernels.contains(id)) references(kernel.unretried_launch->launch);
  }
  std::erase_if(process.kernels, [&](const auto& entry) { return !references.kernels.contains(entry.first); });
  std::erase_if(process.stacks, [&](const auto& entry) { return !references.stacks.contains(entry.first); });
}

}  // namespace

void filter_trace(Process& process, DetailLevel detail_level) {
  const FilterLimits& limits = detail_level == DetailLevel::brief ? kBriefLimits : kFullLimits;
  process.diagnostics.resize(std::min(process.diagnostics.size(), process.access_evidence.size() + limits.diagnostics));
  std::ranges::stable_partition(process.threads, &trace::Thread::in_driver);
  process.threads.resize(std::min(process.threads.size(), limits.threads));
  std::erase_if(process.streams, [](const trace::Stream& it) { return it.completed >= it.queued; });
  filter_failures(process, limits);
  filter_operations(process, limits);
  aggregate_call_sites(process, limits.call_sites);
  filter_allocations(process, limits, detail_level == DetailLevel::with_all_allocations);
  drop_unused_definitions(process, limits);
}

}  // namespace cuwarden::incident
