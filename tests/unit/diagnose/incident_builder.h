// Builds a synthetic incident. Each step advances the clock by 1 ms, and applies to the process added last.
#pragma once

#include <gmock/gmock.h>

#include <cstring>

#include "base/text.h"
#include "diagnose/diagnose.h"
#include "finding/formatting.h"
#include "incident/collect/collect.h"

namespace cuwarden::diagnose {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

inline constexpr uint64_t kMiB = 1 << 20;
inline constexpr uint64_t kSecond = 1'000'000'000;

inline incident::HostFrame make_native_frame(std::string function, uint32_t line = 0,
                                             std::string module = "/home/u/app") {
  return {{std::move(function), line != 0 ? "/home/u/app.cu" : "", line}, std::move(module), 0x1000};
}

inline incident::HostFrame make_python_frame(std::string function, std::string file, uint32_t line) {
  return {{std::move(function), std::move(file), line}};
}

inline std::string join_sentences(const Finding& finding) {
  return join_nonempty(finding.details, " ") + join_nonempty(finding.advice, " ");
}

class IncidentBuilder : public ::testing::Test {
 protected:
  IncidentBuilder() {
    incident.job.command = {"./app", "two words"};
    incident.begin = kSecond;
    add_process(100);
  }

  incident::Process& get_process() { return incident.processes.back(); }

  void add_process(int pid, std::optional<int> rank = {}) {
    incident::Process& added_process = incident.processes.emplace_back();
    added_process.pid = pid;
    added_process.has_all_allocations = added_process.has_all_in_flight = added_process.is_alive = true;
    added_process.contexts = {
        {.id = 1, .uuid = {1}, .pci = {"0000:3b:00.0"}, .name = {"NVIDIA H100"}, .total_memory = 80 * 1024 * kMiB},
        {.id = 2, .uuid = {2}, .pci = {"0000:5e:00.0"}, .name = {"NVIDIA H100"}}};
    if (rank) incident.job.processes.push_back({.pid = pid, .rank = rank});
  }

  uint64_t advance_clock() { return now += kSecond / 1000; }

  trace::Id add_stack(const std::vector<incident::HostFrame>& frames) {
    const trace::Id id = get_process().host_stacks.size() + 1;
    incident::HostStack& host_stack = get_process().host_stacks[id];
    for (const incident::HostFrame& frame : frames) {
      (frame.module.empty() ? host_stack.python : host_stack.native).push_back(incident.frames.size());
      incident.frames.push_back(frame);
    }
    return id;
  }

  trace::Id add_stack_at_line(uint32_t line) {
    return add_stack({make_native_frame("cudaMalloc"), make_native_frame("main", line)});
  }

  trace::Allocation& allocate_buffer(uint64_t address, uint64_t size, uint32_t line = 70) {
    return get_process().live.emplace_back(trace::Allocation{.address = address,
                                                             .size = size,
                                                             .allocated_time = advance_clock(),
                                                             .allocated_stack = add_stack_at_line(line),
                                                             .context = 1});
  }

  void free_buffer(uint64_t address, uint32_t line = 75) {
    const auto it = std::ranges::find(get_process().live, address, &trace::Allocation::address);
    it->freed_time = advance_clock();
    it->freed_stack = add_stack_at_line(line);
    get_process().freed.push_back(*it);
    get_process().live.erase(it);
  }

  // Every argument takes 8 bytes, except that the last `int_count` take 4.
  trace::OperationRecord make_kernel_launch(const std::string& symbol, const std::vector<uint64_t>& argument_values,
                                            uint32_t line, size_t int_count) {
    const trace::Id id = std::hash<std::string>()(symbol) | 1;
    trace::Kernel& kernel = get_process().kernels[id];
    kernel.name = symbol;
    kernel.parameters.clear();
    trace::OperationRecord call{{.time = advance_clock(),
                                 .context = 1,
                                 .stream = 1,
                                 .stack = add_stack_at_line(line),
                                 .kernel = id,
                                 .grid = {8, 1, 1},
                                 .block = {128, 1, 1},
                                 .number = ++kernel.launch_count}};
    for (size_t i = 0; i < argument_values.size(); ++i) {
      const Parameter parameter{static_cast<uint32_t>(call.arguments.size()),
                                i + int_count < argument_values.size() ? 8U : 4U};
      kernel.parameters.push_back(parameter);
      call.arguments.resize(parameter.offset + parameter.size);
      std::memcpy(&call.arguments[parameter.offset], &argument_values[i], parameter.size);
    }
    return call;
  }

  trace::OperationRecord& enqueue_operation(trace::OperationRecord operation) {
    operation.sequence = get_process().operations.size() + 1;
    return get_process().operations.emplace_back(std::move(operation));
  }

  trace::OperationRecord& launch_kernel(const std::string& symbol, const std::vector<uint64_t>& argument_values = {},
                                        uint32_t line = 88, size_t int_count = 0) {
    return enqueue_operation(make_kernel_launch(symbol, argument_values, line, int_count));
  }

  void capture_kernel(const std::string& symbol, const std::vector<uint64_t>& argument_values, uint32_t line,
                      size_t int_count = 0) {
    trace::OperationRecord& node =
        get_process().graph_nodes.emplace_back(make_kernel_launch(symbol, argument_values, line, int_count));
    node.graph = 5;
    node.number = node.kernel;
  }

  trace::OperationRecord& replay_graph(uint32_t line) {
    return enqueue_operation({{.time = advance_clock(),
                               .kind = trace::OperationKind::graph_launch,
                               .context = 1,
                               .stream = 1,
                               .stack = add_stack_at_line(line),
                               .graph = 5,
                               .number = ++replay_count}});
  }

  void record_fault(int error) {
    get_process().fault_time = advance_clock();
    get_process().fault_error = error;
    get_process().fault_context = 1;
  }

  // Uses the recorded dump `name` as this process's dump.
  void load_dump(const std::string& name) {
    const incident::Incident dump_incident = incident::collect_dump("dumps/" + name + ".core");
    get_process().state = dump_incident.processes.front().state;
    get_process().dump = trace::DumpState::written;
    incident.sources = dump_incident.sources;
    record_fault(700);
  }

  void record_failed_call(std::string_view call, int error, uint64_t bytes = 0, uint64_t sequence = 0) {
    get_process().failures.push_back({advance_clock(), bytes, sequence, error, 1, add_stack_at_line(60), 0, call});
  }

  Report build_report() {
    incident.time = advance_clock();
    return diagnose_incident(incident);
  }

  Finding get_only_finding() {
    const Report result = build_report();
    EXPECT_EQ(result.findings.size(), 1);
    return result.findings.at(0);
  }

  incident::Incident incident;
  uint64_t now = kSecond;
  uint64_t replay_count = 0;
};

}  // namespace cuwarden::diagnose
