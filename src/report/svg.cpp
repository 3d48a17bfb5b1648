#include "report/svg.h"

#include <algorithm>
#include <format>
#include <map>

#include "base/text.h"
#include "finding/formatting.h"

namespace cuwarden::report {
namespace {

using namespace finding;  // NOLINT(google-build-using-namespace)

constexpr double kDiagramWidth = 880;

Html render_svg(std::string_view name, double width, double height, const Html& body) {
  return Html::format_markup(R"(<svg role="img" aria-label="{}" viewBox="0 0 {} {}">{}</svg>)", name, width, height,
                             body);
}

Html render_caption(double x, double y, std::string_view text, std::string_view classes) {
  return Html::format_markup(R"(<text x="{:.0f}" y="{:.0f}" class="{}">{}</text>)", x, y, classes, text);
}

Html render_box(double x, double y, double width, double height, std::string_view classes, std::string_view title) {
  return Html::format_markup(
      R"(<rect x="{:.0f}" y="{:.0f}" width="{:.0f}" height="{:.0f}" rx="3" class="{}"><title>{}</title></rect>)", x, y,
      width, height, classes, title);
}

std::string_view get_css_class(TimelineEvent::State state) {
  switch (state) {
    case TimelineEvent::State::finished: return "finished";
    case TimelineEvent::State::in_flight: return "pending";
    case TimelineEvent::State::rejected: return "refused";
    case TimelineEvent::State::faulting: break;
  }
  return "stray";
}

struct EventGroup {
  const TimelineEvent* first;
  size_t count;
};

// Consecutive repetitions of an operation share a box.
std::vector<EventGroup> group_repeated_events(const std::vector<TimelineEvent>& events) {
  constexpr size_t kMaxGroups = 7;
  std::vector<EventGroup> groups;
  for (const TimelineEvent& event : events) {
    const TimelineEvent* last = groups.empty() ? nullptr : groups.back().first;
    if (last == nullptr || last->label != event.label || last->stream != event.stream || last->state != event.state) {
      groups.push_back({&event, 0});
    }
    ++groups.back().count;
  }
  if (groups.size() <= kMaxGroups) return groups;
  const size_t faulting_index =
      std::ranges::find_if(
          groups, [](const EventGroup& group) { return group.first->state == TimelineEvent::State::faulting; }) -
      groups.begin();
  const size_t start =
      std::min(groups.size() - kMaxGroups, faulting_index - std::min<size_t>(faulting_index, kMaxGroups - 2));
  return {groups.begin() + start, groups.begin() + start + kMaxGroups};
}

}  // namespace

Html render_buffer_diagram(const Finding& finding) {
  const Buffer* accessed_buffer = finding.find_buffer();
  if (accessed_buffer == nullptr || !accessed_buffer->offset || accessed_buffer->size == 0) return {};
  const Buffer& buffer = *accessed_buffer;
  const MemoryAccess access = finding.get_access();
  const int64_t offset = *buffer.offset;
  constexpr double kBufferLeft = 200;
  constexpr double kBufferWidth = 480;
  constexpr double kMarkerWidth = 8;
  constexpr double kGapWidth = 110;  // distances outside the buffer are not to scale
  const bool is_before = offset < 0;
  const bool is_after = !is_before && static_cast<uint64_t>(offset) >= buffer.size;
  const uint64_t gap = is_before ? -static_cast<uint64_t>(offset) : is_after ? offset - buffer.size : 0;
  const bool is_adjacent = gap <= (is_before ? access.width.value_or(1) : 0);
  const double marker_distance = is_adjacent ? 2 : kGapWidth;
  const double inside_x =
      (kBufferWidth - kMarkerWidth) * static_cast<double>(offset) / static_cast<double>(buffer.size);
  const double x = is_before  ? kBufferLeft - marker_distance - kMarkerWidth
                   : is_after ? kBufferLeft + kBufferWidth + marker_distance
                              : kBufferLeft + inside_x;

  Html body =
      render_box(kBufferLeft, 34, kBufferWidth, 40, buffer.freed ? "freed" : "buffer", format_buffer_label(buffer));
  body += render_caption(kBufferLeft + kBufferWidth / 2, 59, format_buffer_label(buffer), "middle");
  body += render_caption(kBufferLeft, 92, format_hex(buffer.address), "dim") +
          render_caption(kBufferLeft + kBufferWidth, 92, format_hex(buffer.address + buffer.size), "dim end");
  if (!is_adjacent) {
    const double gap_left = is_before ? x + kMarkerWidth : kBufferLeft + kBufferWidth;
    body += Html::format_markup(R"(<path d="M{:.0f} 54h{:.0f}" class="gap"/>)", gap_left, kGapWidth);
    body += render_caption(gap_left + kGapWidth / 2, 48, format_bytes(gap), "dim middle");
  }
  const std::string access_label =
      join_nonempty({access.width ? std::format("{}-byte", *access.width) : "", format_access_type(access)}, " ");
  body += render_box(x, 28, kMarkerWidth, 52, "stray", access_label) +
          render_caption(x + kMarkerWidth / 2, 20, access_label, "alarm middle");
  return render_svg("The buffer and the access", kDiagramWidth, 100, body);
}

Html render_timeline_diagram(const std::vector<TimelineEvent>& events) {
  constexpr double kLabelWidth = 76;
  constexpr double kLaneHeight = 46;
  constexpr double kColumnWidth = 114;
  constexpr size_t kMaxLabelLength = 14;
  const std::vector<EventGroup> groups = group_repeated_events(events);
  std::map<uint32_t, double> lanes;
  for (const EventGroup& group : groups)
    lanes.try_emplace(group.first->stream, kLaneHeight * static_cast<double>(lanes.size()));
  Html body;
  for (const auto& [stream, y] : lanes) {
    body += render_caption(0, y + 24, std::format("stream {}", stream), "dim");
    body += Html::format_markup(R"(<path d="M{:.0f} {:.0f}H{:.0f}" class="gap"/>)", kLabelWidth, y + 20, kDiagramWidth);
  }
  const double bottom = kLaneHeight * static_cast<double>(lanes.size());
  double x = kLabelWidth;
  for (const auto& [event, count] : groups) {
    const double y = lanes[event->stream];
    const std::string count_suffix = count > 1 ? std::format(" ×{}", count) : "";
    const size_t max_name_length = kMaxLabelLength - count_suffix.size();
    const std::string name =
        event->label.size() > max_name_length ? event->label.substr(0, max_name_length - 1) + "…" : event->label;
    body += render_box(x, y + 4, kColumnWidth - 6, 32, get_css_class(event->state), event->label + count_suffix);
    body += render_caption(x + kColumnWidth / 2 - 3, y + 24, name + count_suffix,
                           event->state == TimelineEvent::State::faulting ? "middle light" : "middle");
    body += render_caption(x + kColumnWidth / 2 - 3, bottom + 10, "−" + format_duration(event->time_before_finding),
                           "dim middle");
    x += kColumnWidth;
  }
  return render_svg("The last operations by stream", kDiagramWidth, bottom + 18, body);
}

}  // namespace cuwarden::report
