#include "incident/collect/source_lines.h"

#include <sys/stat.h>

#include <set>
#include <sstream>

#include "base/files.h"
#include "base/secrets.h"

namespace cuwarden::incident {
namespace {

constexpr uint32_t kContextLineCount = 5;
constexpr uint32_t kMaxAccessesWithContext = 32;
constexpr size_t kMaxSourceFileBytes = size_t{8} << 20;
constexpr size_t kMaxLineBytes = 240;
constexpr size_t kMaxSourceLines = 3000;

using LineNumbersByFile = std::map<std::string, std::set<uint32_t>>;

LineNumbersByFile list_referenced_lines(const Incident& incident) {
  LineNumbersByFile line_numbers;
  size_t line_count = 0;
  const auto add_frame_lines = [&](const symbols::Frame& frame, uint32_t context_line_count) {
    if (frame.line == 0 || line_count > kMaxSourceLines) return;
    const uint64_t last = uint64_t{frame.line} + context_line_count;
    for (uint64_t line = frame.line - std::min(context_line_count, frame.line - 1); line <= last; ++line) {
      line_count += line_numbers[frame.file].insert(line).second ? 1 : 0;
    }
  };
  for (const Process& process : incident.processes) {
    for (const auto& [kernel, frames] : process.race_frames) {
      for (const symbols::Frame& frame : frames) add_frame_lines(frame, kContextLineCount);
    }
    for (const auto& [index, evidence] : process.access_evidence) {
      for (const symbols::Frame& frame : evidence.frames)
        add_frame_lines(frame, index < kMaxAccessesWithContext ? kContextLineCount : 0);
    }
    if (!process.state) continue;
    for (const dump::Device& device : process.state->devices) {
      for (const auto& [address, frames] : device.frames) {
        for (const symbols::Frame& frame : frames) add_frame_lines(frame, kContextLineCount);
      }
    }
  }
  for (const HostFrame& frame : incident.frames) add_frame_lines(frame, 0);
  return line_numbers;
}

std::string read_unmodified_source(const fs::path& file, int64_t start_time) {
  struct stat status{};
  if (stat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0) return {};
  const bool generated = file.native().contains("/torchinductor_");
  if (start_time != 0 && status.st_mtime > start_time + 1 && !generated) return {};
  try {
    return read_file(file, kMaxSourceFileBytes);
  } catch (const std::system_error&) {
    return {};
  }
}

}  // namespace

void add_source_lines(Incident& incident, int64_t start_time, const fs::path& fallback_directory) {
  for (const auto& [file, numbers] : list_referenced_lines(incident)) {
    std::error_code ignored;
    SourceFile source{.moved = !fs::exists(file, ignored)};
    std::istringstream text(read_unmodified_source(
        source.moved ? fallback_directory / fs::path(file).filename() : fs::path(file), start_time));
    std::string line;
    for (uint32_t number = 1; number <= *numbers.rbegin() && std::getline(text, line); ++number) {
      if (numbers.contains(number)) {
        constexpr size_t kMaxScannedBytes = 16 * kMaxLineBytes;
        line = mask_secrets(line.substr(0, kMaxScannedBytes), Syntax::source_code);
        source.lines[number] = line.substr(0, std::min(line.find_last_not_of(" \t\r") + 1, kMaxLineBytes));
      }
    }
    if (!source.lines.empty()) incident.sources[file] = std::move(source);
  }
}

}  // namespace cuwarden::incident
