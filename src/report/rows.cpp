#include "report/rows.h"

#include <algorithm>
#include <format>

#include "base/text.h"
#include "finding/formatting.h"

namespace cuwarden::report {
namespace {

using namespace finding;  // NOLINT(google-build-using-namespace)
using Lines = std::vector<std::string>;

constexpr size_t kRowWidth = 88;

// Formats the innermost frame, and its Python or Java caller or else the first caller that has a line.
std::string format_stack_summary(const Frames& frames) {
  if (frames.empty()) return {};
  const Frame& first = frames.front();
  auto caller = std::ranges::find_if(frames, [](const Frame& frame) { return frame.language.has_value(); });
  if (caller == frames.end()) caller = std::ranges::find_if(frames, [](const Frame& frame) { return frame.line > 0; });
  const bool has_distinct_caller = caller != frames.end() && caller != frames.begin();
  const std::string java_prefix =
      caller != frames.end() && caller->language == Language::java ? "Java native method " : "";
  return has_distinct_caller
             ? std::format("{}, from {}{}", format_frame_label(first), java_prefix, format_frame_label(*caller))
             : java_prefix + format_frame_label(first);
}

template <class T, class Formatter>
Lines format_limited_list(const std::vector<T>& items, size_t limit, Formatter format_item) {
  Lines lines;
  for (const T& item : items) {
    if (lines.size() == limit && items.size() > limit + 1) {
      lines.push_back(std::format("and {} more", format_count(items.size() - limit)));
      break;
    }
    lines.push_back(format_item(item));
  }
  return lines;
}

std::string format_pointer_target(const Buffer& buffer) {
  const bool is_interior_pointer = buffer.offset.value_or(0) != 0 && !buffer.slab_owner;
  return is_interior_pointer ? std::format("{} into {}", format_bytes_distinct_from(*buffer.offset, buffer.size),
                                           format_buffer_label(buffer))
                             : (buffer.slab_owner ? "in " : "") + format_buffer_label(buffer);
}

std::string format_argument(const Argument& argument) {
  if (argument.pointer && !argument.buffers.empty()) return format_pointer_target(argument.buffers.front());
  if (argument.pointer == 0U) return "null";
  if (!argument.value.empty()) return argument.value;
  if (argument.size <= sizeof(uint64_t)) return "?";
  const std::string pointers =
      argument.buffers.empty() ? "" : " with " + format_quantity(argument.buffers.size(), "pointer");
  return format_bytes(argument.size) + pointers;
}

Lines format_argument_lines(const std::vector<Argument>& arguments, size_t limit) {
  Lines lines;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string text = std::format("{}: {}", i + 1, format_argument(arguments[i]));
    if (!lines.empty() && lines.back().size() + text.size() < kRowWidth) {
      lines.back() += "   " + text;
    } else if (lines.size() < limit) {
      lines.push_back(text);
    } else {
      lines.back() += "   ...";
      break;
    }
  }
  return lines;
}

std::string format_launch(const Launch& launch) {
  Lines parts{format_stack_summary(launch.launched_at)};
  if (launch.number) parts.push_back(std::format("launch {} of this kernel", format_count(*launch.number)));
  if (launch.graph && launch.replay)
    parts.push_back(std::format("replay {} of graph {}", format_count(*launch.replay), *launch.graph));
  if (launch.graph && !launch.replay) parts.push_back(std::format("in graph {}", *launch.graph));
  if (launch.grid) parts.push_back("grid " + format_dimensions(*launch.grid));
  if (launch.block) parts.push_back("block " + format_dimensions(*launch.block));
  return join_nonempty(parts, ", ");
}

std::string format_host_thread(const HostThread& thread) {
  return join_nonempty({std::format("thread {} {}", thread.tid, thread.state), format_stack_summary(thread.stack)},
                       ", at ");
}

std::string format_memory_consumer(const MemoryConsumer& consumer) {
  const std::string size = std::format("{:>9}", format_bytes(consumer.bytes));
  if (consumer.pid)
    return std::format("{}  process {}{}", size, *consumer.pid,
                       consumer.command.empty() ? "" : " (" + consumer.command + ")");
  const std::string description = format_quantity(
      consumer.allocation_count, consumer.slab_owner ? format_slab_label(*consumer.slab_owner) : "allocation");
  return std::format("{}  {}", size, join_nonempty({description, format_stack_summary(consumer.allocated_at)}, ", "));
}

// Processes with the same status share a line.
Lines format_related_processes(const std::vector<RelatedProcess>& processes, size_t limit) {
  std::vector<std::vector<RelatedProcess>> groups;
  for (const RelatedProcess& process : processes) {
    const auto group = std::ranges::find_if(
        groups, [&](const auto& candidate) { return candidate.front().status_text == process.status_text; });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(process);
  }
  return format_limited_list(groups, limit, [](const std::vector<RelatedProcess>& group) {
    constexpr size_t kMaxListedRanks = 8;
    const RelatedProcess& first = group.front();
    if (group.size() == 1) return std::format("{}: {}", format_process_label(first.pid, first.rank), first.status_text);
    std::vector<int> ranks;
    for (const RelatedProcess& member : group) {
      if (member.rank) ranks.push_back(*member.rank);
    }
    std::ranges::sort(ranks);
    const bool can_list_ranks = ranks.size() == group.size() && ranks.size() <= kMaxListedRanks;
    const Lines rank_texts = format_limited_list(ranks, kMaxListedRanks, [](int rank) { return std::to_string(rank); });
    return std::format(
        "{}: {}",
        can_list_ranks ? "ranks " + join_nonempty(rank_texts, ", ") : format_quantity(group.size(), "process"),
        first.status_text);
  });
}

std::string format_device_callers(const Finding& finding) {
  const auto user_frame = std::ranges::find(finding.device_stack, finding.location);
  if (user_frame == finding.device_stack.end()) return {};
  Frames callers(user_frame + 1, finding.device_stack.end());
  const auto is_same_line = [](const Frame& a, const Frame& b) { return a.file == b.file && a.line == b.line; };
  callers.erase(std::ranges::unique(callers, is_same_line).begin(), callers.end());
  return join_nonempty(format_limited_list(callers, 2, [](const Frame& frame) { return format_frame_label(frame); }),
                       ", from ");
}

}  // namespace

std::string format_finding_context(const Report& report, const Finding& finding) {
  const bool is_one_of_several = finding.pid && (finding.rank || report.process_count > 1);
  return join_nonempty({is_one_of_several ? "in " + format_process_label(*finding.pid, finding.rank) : "",
                        finding.gpu ? "on " + format_gpu_label(*finding.gpu) : "",
                        finding.elapsed_time ? "after " + format_duration(*finding.elapsed_time) : ""},
                       ", ");
}

std::vector<Row> build_rows(const Finding& finding, size_t limit) {
  std::vector<Row> result;
  const auto add_row = [&](std::string label, Lines lines) {
    std::erase(lines, "");
    if (!lines.empty()) result.push_back({std::move(label), std::move(lines)});
  };
  add_row("called by", {format_device_callers(finding)});
  if (finding.code_offset)
    add_row("code", {join_nonempty({"offset " + format_hex(*finding.code_offset), finding.library}, " in ")});
  add_row("called", {format_stack_summary(finding.called_at)});
  if (const std::optional<Launch>& launch = finding.launch) {
    add_row("launched", {format_launch(*launch)});
    add_row("captured", {format_stack_summary(launch->captured_at)});
    add_row("arguments", format_argument_lines(launch->arguments, limit));
  }
  if (const Buffer* buffer = finding.find_buffer()) {
    add_row("allocated", {format_stack_summary(buffer->allocated_at)});
    add_row("freed", {format_stack_summary(buffer->freed_at)});
    if (const std::optional<uint64_t> address = finding.get_access().address)
      add_row("address", {format_hex(*address)});
  }
  const auto* fault = finding.find_details<FaultDetails>();
  add_row(fault != nullptr && fault->detector == Detector::canary ? "candidates" : "in flight",
          format_limited_list(finding.in_flight, limit, [](const Launch& candidate) {
            return join_nonempty({candidate.kernel, format_launch(candidate)}, "  ");
          }));
  if (const auto* hang = finding.find_details<HangDetails>())
    add_row("host", format_limited_list(hang->host_threads, limit, format_host_thread));
  if (const auto* memory_usage = finding.find_details<MemoryUsageDetails>())
    add_row("held by", format_limited_list(memory_usage->consumers, limit, format_memory_consumer));
  add_row("others", format_related_processes(finding.related_processes, limit));
  Lines inferred;
  for (const InferredField field : finding.inferred) {
    // The user can verify the source text.
    if (field != InferredField::source) inferred.emplace_back(get_enum_name(kInferredFieldNames, field));
  }
  if (!inferred.empty()) add_row("inferred", {join_nonempty(inferred, ", ") + " (deduced, not read)"});
  return result;
}

}  // namespace cuwarden::report
