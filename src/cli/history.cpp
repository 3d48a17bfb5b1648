#include <climits>

#include "base/exit_status.h"
#include "base/print.h"
#include "cli/command.h"
#include "supervise/history/active_run_record.h"
#include "supervise/history/history_format.h"

namespace cuwarden::cli {
namespace {

Action declare_history(CLI::App& app) {
  const CLI::Option* json = app.add_flag("--json")->description("Print JSON, with every run unless --last is given");
  const CLI::Option* last = app.add_option("-n,--last", "Only the latest N runs (30)")
                                ->type_name("N")
                                ->check(CLI::Range(1, INT_MAX).description(""));
  return [json, last] {
    supervise::archive_unfinished_runs();
    std::vector<supervise::RunRecord> runs = supervise::load_runs();
    const size_t requested_count = *last ? last->as<size_t>() : *json ? runs.size() : 30;
    runs.erase(runs.begin(), runs.end() - std::min(requested_count, runs.size()));
    print_formatted("{}", *json ? format_history_json(runs) : format_history_text(runs));
    return 0;
  };
}

const Registration kHistory({"history", "List past runs", kExitUsageError, kExitFailure, declare_history});

}  // namespace
}  // namespace cuwarden::cli
