#include "supervise/history/history_format.h"

#include <algorithm>
#include <format>

#include "base/text.h"

namespace cuwarden::supervise {
namespace {

std::string format_run_result(const Outcome& outcome) {
  if (outcome.exit_reason == ExitReason::exited && outcome.signal != 0) return std::format("signal {}", outcome.signal);
  if (outcome.exit_reason == ExitReason::exited)
    return outcome.status == 0 ? "ok" : std::format("exit {}", outcome.status);
  return std::string(to_string(outcome.exit_reason));
}

}  // namespace

std::string format_time(time_t time, const char* format, tm* (*to_calendar_time)(const time_t*, tm*)) {
  tm calendar_time{};
  std::string text(64, '\0');
  text.resize(to_calendar_time(&time, &calendar_time) != nullptr
                  ? strftime(text.data(), text.size(), format, &calendar_time)
                  : 0);
  return text;
}

std::string format_history_text(const std::vector<RunRecord>& runs) {
  if (runs.empty()) return "No runs yet. Start one with: cuwarden run -- COMMAND\n";
  constexpr const char* kRowFormat = "{:<16}  {:>11}  {:<11}  {}\n";
  std::string text = std::format(kRowFormat, "STARTED", "TOOK", "RESULT", "COMMAND");
  for (const RunRecord& run : runs) {
    std::string command;
    for (const std::string& argument : run.command) command += (command.empty() ? "" : " ") + quote_for_shell(argument);
    const std::chrono::duration<double> elapsed(std::clamp(run.elapsed_seconds, 0.0, 1e9));
    const bool is_duration_known = run.outcome.exit_reason != ExitReason::unfinished;
    text += std::format(kRowFormat, format_time(run.start_time, "%F %R"),
                        is_duration_known ? format_duration(duration_cast<std::chrono::nanoseconds>(elapsed)) : "",
                        format_run_result(run.outcome), escape_control_characters(command));
    if (!run.outcome.summary.empty())
      text += std::format(kRowFormat, "", "", "", "  " + escape_control_characters(run.outcome.summary));
    std::error_code error;
    if (!fs::exists(run.outcome.incident_directory, error)) continue;
    text += std::format(
        kRowFormat, "", "", "",
        "  cuwarden explain " + escape_control_characters(quote_for_shell(run.outcome.incident_directory.native())));
  }
  return text;
}

std::string format_history_json(const std::vector<RunRecord>& runs) {
  Json entries = Json::make_array();
  for (const RunRecord& run : runs) {
    Json entry = write_run(run);
    for (const char* internal_key : {"key", "boot"}) entry.erase_member(internal_key);
    if (run.outcome.exit_reason == ExitReason::unfinished) {
      for (const char* unknown_key : {"status", "seconds"}) entry.erase_member(unknown_key);
    }
    entries.append_element(std::move(entry));
  }
  return Json()
             .add_member("schema", kHistorySchemaVersion)
             .add_member("runs", std::move(entries))
             .sort_keys()
             .to_string(2) +
         "\n";
}

}  // namespace cuwarden::supervise
