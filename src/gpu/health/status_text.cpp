#include <algorithm>
#include <ctime>
#include <format>
#include <span>

#include "base/text.h"
#include "gpu/health/system_status.h"

namespace cuwarden::gpu {
namespace {

constexpr size_t kMaxRecentXids = 4;

using Lines = std::vector<std::string>;

void add_row(std::string& text, std::string_view title, const Lines& lines) {
  for (const std::string& line : lines)
    text += std::format("  {:<10} {}\n", std::exchange(title, ""), escape_control_characters(line));
}

std::string format_age(double seconds) {
  return format_duration(std::chrono::seconds(static_cast<int64_t>(std::clamp(seconds, 1.0, 4e9)))) + " ago";
}
std::string format_time_since(int64_t time) { return format_age(std::difftime(std::time(nullptr), time)); }

Lines join_into_line(const Lines& parts) { return parts.empty() ? parts : Lines{join_nonempty(parts, ", ")}; }

Lines format_configuration(const GpuStatus& gpu_status) {
  Lines parts{gpu_status.cuda_index ? std::format("CUDA index {}", *gpu_status.cuda_index) : "not visible to CUDA"};
  if (gpu_status.gpu.display) parts.emplace_back(*gpu_status.gpu.display ? "drives a display" : "no display");
  if (gpu_status.watchdog)
    parts.emplace_back(*gpu_status.watchdog ? "a watchdog terminates long kernels" : "no watchdog");
  if (gpu_status.gpu.mig == true) parts.emplace_back("split by MIG");
  return join_into_line(parts);
}

Lines format_load(const Gpu& gpu) {
  Lines parts;
  if (gpu.temperature) parts.push_back(std::format("{} C", *gpu.temperature));
  if (gpu.power && gpu.power_limit) parts.push_back(std::format("{:.0f} of {:.0f} W", *gpu.power, *gpu.power_limit));
  if (gpu.utilization) parts.push_back(std::format("{}% busy", *gpu.utilization));
  if (gpu.memory_used && gpu.memory_total)
    parts.push_back(std::format("{} of {} in use", format_bytes(*gpu.memory_used), format_bytes(*gpu.memory_total)));
  if (gpu.ecc_corrected > 0U) parts.push_back(std::format("{} corrected by ECC", format_count(*gpu.ecc_corrected)));
  return join_into_line(parts);
}

Lines format_last_test(const History& history) {
  if (history.tests.empty()) return {"none"};
  const TestRecord& test = history.tests.back();
  return {
      std::format("{}, {}, {}: {}", test.level, to_string(test.verdict), format_time_since(test.time), test.detail)};
}

Lines format_last_fault(const History& history) {
  if (history.faults.empty()) return {};
  const FaultRecord& fault = history.faults.back();
  return {std::format("{} in {}, {}", fault.kind, fault.program, format_time_since(fault.time))};
}

Lines format_xids(const GpuStatus& gpu_status, bool is_log_readable) {
  if (!is_log_readable) return {"unknown: this user may not read the kernel log"};
  if (gpu_status.xids.empty()) return {"none in the kernel log"};
  Lines lines;
  if (gpu_status.xids.size() > kMaxRecentXids)
    lines.push_back(std::format("{} earlier, then:", gpu_status.xids.size() - kMaxRecentXids));
  for (const XidEvent& event : std::span(gpu_status.xids).last(std::min(gpu_status.xids.size(), kMaxRecentXids))) {
    Lines notes;
    if (event.uptime) notes.push_back(format_age(get_uptime() - *event.uptime));
    if (!event.processes.empty() && !event.processes.back().name.empty()) notes.push_back(event.processes.back().name);
    if (event.count > 1) notes.push_back(format_count(event.count) + " lines");
    lines.push_back(notes.empty() ? format_xid_label(event)
                                  : std::format("{} ({})", format_xid_label(event), join_nonempty(notes, ", ")));
  }
  return lines;
}

Lines format_processes(const Gpu& gpu) {
  Lines lines(gpu.processes.size());
  std::ranges::transform(gpu.processes, lines.begin(),
                         [](const GpuProcess& process) { return format_process_label(process); });
  return lines.empty() ? Lines{"none seen"} : lines;
}

std::string format_gpu_status(const GpuStatus& gpu_status, bool is_log_readable) {
  const HealthAssessment& assessment = gpu_status.assessment;
  std::string text =
      std::format("{}: {}\n", format_gpu_label(gpu_status.gpu),
                  assessment.health == Health::healthy ? "no fault known" : to_string(assessment.health));
  add_row(text, "fault", assessment.faults);
  if (assessment.required_action != Action::none)
    add_row(text, "needs", {std::string(get_action_advice(assessment.required_action))});
  add_row(text, "warning", assessment.warnings);
  if (!gpu_status.gpu.uuid.empty()) add_row(text, "uuid", {gpu_status.gpu.uuid});
  add_row(text, "setup", format_configuration(gpu_status));
  add_row(text, "now", format_load(gpu_status.gpu));
  add_row(text, "last test", format_last_test(gpu_status.history));
  add_row(text, "last crash", format_last_fault(gpu_status.history));
  add_row(text, "xids", format_xids(gpu_status, is_log_readable));
  add_row(text, "holders", format_processes(gpu_status.gpu));
  return text;
}

}  // namespace

std::string format_status_text(const SystemStatus& system_status) {
  Lines paragraphs;
  if (!system_status.driver_version.empty())
    paragraphs.push_back(std::format("Driver {}\n", escape_control_characters(system_status.driver_version)));
  for (const GpuStatus& gpu_status : system_status.gpus)
    paragraphs.push_back(format_gpu_status(gpu_status, system_status.is_log_readable));
  const auto faulty = std::ranges::find(system_status.gpus, Health::faulty,
                                        [](const GpuStatus& gpu_status) { return gpu_status.assessment.health; });
  if (system_status.init_failure) {
    paragraphs.push_back(std::format("CUDA cannot start: {}.\n{}\n",
                                     escape_control_characters(system_status.init_failure->cause),
                                     system_status.init_failure->remediation));
  } else if (!system_status.nvml_error.empty()) {
    paragraphs.push_back(std::format("CUDA starts, but the GPUs' health cannot be read: {}.\n",
                                     escape_control_characters(system_status.nvml_error)));
  } else if (faulty != system_status.gpus.end()) {
    paragraphs.push_back(std::format("Next: cuwarden recover --gpu {}\n", faulty->gpu.index));
  }
  return join_nonempty(paragraphs, "\n");
}

}  // namespace cuwarden::gpu
