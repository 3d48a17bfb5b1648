#include "cli/explain_input.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <format>

#include "base/files.h"
#include "base/text.h"
#include "cli/input_stream.h"
#include "diagnose/diagnose.h"
#include "dump/dump.h"
#include "gpu/xid/kernel_log.h"
#include "incident/collect/collect.h"
#include "incident/store/store.h"
#include "report/report.h"
#include "supervise/monitor/output_directory.h"

namespace cuwarden::cli {
namespace {

using finding::Report;

constexpr size_t kMaxPipedDumpBytes = size_t{4} << 30;

// Recognizes the output of dmesg, /dev/kmsg, the journal or syslog, even if it has no error.
bool has_kernel_log_format(std::string_view text) {
  const size_t timestamp_end = text.find("] ");
  const bool has_timestamp = text.starts_with('[') && timestamp_end != std::string_view::npos &&
                             std::isdigit(text[timestamp_end - 1] & 0xff) != 0;
  return has_timestamp || text.contains(" kernel: ") || text.contains("NVRM: ") || text.contains(",-;") ||
         text.contains("Linux version ") || text.contains("-- No entries --");
}

Report explain_text(const gpu::KernelLog& log, std::string text, const std::string& name) {
  if (!log.events.empty()) return diagnose::diagnose_kernel_log(log);

  // The relevant text is ASCII, so removing all other bytes handles byte order marks and UTF-16.
  std::ranges::replace(text, '\xa0', ' ');  // a web page's no-break space ends in this byte
  std::erase_if(text, [](char byte) { return byte == 0 || (byte & 0x80) != 0; });
  if (text.find_first_not_of(" \t\r\n") == std::string::npos) throw std::runtime_error(name + " is empty");
  const bool is_log = has_kernel_log_format(text);
  const bool is_kernel_log_only =
      text.contains("NVRM: ") || (is_log && !text.contains("CUDA") && !text.contains("cuda"));
  Report report = is_kernel_log_only ? Report{} : diagnose::diagnose_error_text(text);
  if (!report.findings.empty()) return report;
  if (is_log) return diagnose::diagnose_kernel_log(log);
  throw std::runtime_error(name + " is not an incident, GPU core dump or kernel log, and names no known CUDA error");
}

Report explain_dump(const fs::path& file, const std::string& name) try {
  return diagnose::diagnose_incident(incident::collect_dump(file));
} catch (const std::runtime_error& error) {
  throw std::runtime_error(std::format("cannot read the core dump in {}: {}", name, error.what()));
}

Report explain_piped_dump(InputStream& stream, const std::string& name, std::string chunk) {
  const Fd copy(memfd_create("dump", MFD_CLOEXEC));
  for (size_t size = 0; !chunk.empty(); chunk = stream.read_chunk()) {
    size += chunk.size();
    if (size > kMaxPipedDumpBytes)
      throw std::runtime_error("a piped or compressed core dump may be at most 4 GiB: pass it as a plain file");
    write_all(copy.get(), chunk, name);
  }
  return explain_dump(std::format("/proc/self/fd/{}", copy.get()), name);
}

// Scans a kernel log completely, whatever its size. Searches only the first and last chunks for an error message.
Report explain_stream(int fd, const std::string& name, const fs::path& regular_file = {}) {
  InputStream stream(fd, name);
  const std::string head = stream.read_chunk();
  if (dump::is_dump(get_string_bytes(head))) {
    return regular_file.empty() || stream.is_compressed() ? explain_piped_dump(stream, name, head)
                                                          : explain_dump(regular_file, name);
  }
  if (head.starts_with("\x7f"
                       "ELF"))
    throw std::runtime_error(name + " is an ELF file, but not a GPU core dump");
  gpu::KernelLogReader reader;
  reader.feed_bytes(head);
  std::string previous;
  std::string last;
  for (std::string chunk; !(chunk = stream.read_chunk()).empty();) {
    reader.feed_bytes(chunk);
    previous.swap(last);
    last.swap(chunk);
  }
  return explain_text(reader.get_log(), head + previous + last, name);
}

bool is_part_of_incident(const fs::path& file) {
  if (file.filename() == incident::kIncidentFile || file.filename() == "report.json") return true;
  return file.native().ends_with(".core.zst") && fs::exists(file.parent_path() / incident::kIncidentFile);
}

Report explain_stored_incident(const fs::path& directory, const std::vector<Suppression>& suppressions) {
  incident::Incident incident = incident::load_incident(directory);
  std::ranges::copy(suppressions, std::back_inserter(incident.job.suppressions));
  return diagnose::diagnose_incident(incident);
}

// `run --out` writes only a report.json for a clean run, and leaves an earlier run's incident.
Report explain_directory(const fs::path& directory, const std::vector<Suppression>& suppressions) {
  const fs::path last_report_path = directory / "report.json";
  const bool is_clean_run =
      fs::is_regular_file(last_report_path) && report::is_clean_report(read_file(last_report_path));
  std::vector<fs::path> concurrent_incidents = supervise::find_concurrent_incidents(directory);
  Report report;
  if (fs::exists(directory / incident::kIncidentFile) || (!is_clean_run && concurrent_incidents.empty())) {
    report = explain_stored_incident(directory, suppressions);
    if (is_clean_run) report.notes.emplace_back("A later run with this directory had no finding.");
  } else if (!concurrent_incidents.empty()) {
    report = explain_stored_incident(concurrent_incidents.back(), suppressions);
    report.notes.push_back(std::format("This is the incident in {}.", concurrent_incidents.back().string()));
    concurrent_incidents.pop_back();
  }
  if (!concurrent_incidents.empty()) {
    report.notes.push_back(
        std::format("Runs that shared this directory left {} in its subdirectories: cuwarden explain {}*/{}",
                    format_quantity(concurrent_incidents.size(), "other incident"),
                    quote_for_shell((fs::absolute(directory) / "").string()), incident::kIncidentFile));
  }
  return report;
}

// "torch.AcceleratorError" is text.
bool has_path_syntax(const std::string& argument) {
  return argument.find_first_of(" \n") == std::string::npos && !argument.contains("Error") &&
         (argument.contains('/') || fs::path(argument).extension().native().size() > 1);
}

bool is_existing_input(const std::string& argument) {
  std::error_code ignored;
  return argument == "-" || fs::exists(argument, ignored);
}

}  // namespace

// `explain out of memory` is text, even if a directory named "out" exists.
std::vector<std::string> group_inputs(const std::vector<std::string>& arguments) {
  const bool begins_with_path = is_existing_input(arguments.front()) && has_path_syntax(arguments.front());
  const auto is_path = [](const std::string& argument) {
    return is_existing_input(argument) || has_path_syntax(argument);
  };
  return begins_with_path || std::ranges::all_of(arguments, is_path) ? arguments
                                                                     : std::vector{join_nonempty(arguments, " ")};
}

Report explain_input(const std::string& input, const std::vector<Suppression>& suppressions) {
  if (input == "-") return explain_stream(STDIN_FILENO, "standard input");
  std::error_code error;
  const fs::file_status status = fs::status(input, error);
  if (fs::is_directory(status)) return explain_directory(input, suppressions);
  if (fs::exists(status)) {
    if (is_part_of_incident(input)) return explain_directory(fs::absolute(input).parent_path(), suppressions);
    if (fs::is_character_file(status)) {
      throw std::runtime_error(input + " is a device, which may never end: try dmesg | cuwarden explain -");
    }
    return explain_stream(open_file(input, O_RDONLY).get(), input, fs::is_regular_file(status) ? input : "");
  }
  if (has_path_syntax(input)) throw std::system_error(error, "cannot open " + input);
  constexpr size_t kMaxQuotedChars = 60;
  return explain_text(
      gpu::parse_kernel_log(input), input,
      std::format("'{}{}'", input.substr(0, kMaxQuotedChars), input.size() > kMaxQuotedChars ? "..." : ""));
}

}  // namespace cuwarden::cli
