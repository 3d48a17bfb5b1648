#include <unistd.h>

#include <algorithm>

#include "base/files.h"
#include "base/print.h"
#include "base/secrets.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/explain_input.h"
#include "cli/run_options.h"
#include "finding/formatting.h"
#include "gpu/xid/xid.h"
#include "incident/store/store.h"
#include "report/report.h"
#include "supervise/history/active_run_record.h"

namespace cuwarden::cli {
namespace {

constexpr int kExitUnreadable = 2;

struct ExplainArguments {
  std::vector<std::string> positionals;
  bool json = false;
  bool html = false;
  bool print_suppressions = false;
  std::vector<Suppression> suppressions;
};

std::string find_latest_incident_path() {
  supervise::archive_unfinished_runs();
  const std::optional<fs::path> latest = incident::find_latest_incident();
  if (!latest) {
    throw std::runtime_error(
        "there is no incident yet. Start a program with 'cuwarden run -- COMMAND', or give explain a "
        "core dump, a kernel log or an error message");
  }
  return *latest;
}

// Reports an unreadable input and continues with the others.
int explain_multiple_inputs(const ExplainArguments& arguments, const std::vector<std::string>& inputs) {
  std::vector<report::InputReport> reports;
  for (const std::string& input : inputs) {
    try {
      reports.push_back({input, explain_input(input, arguments.suppressions)});
    } catch (const std::runtime_error& error) {
      print_formatted(stderr, "cuwarden: {}\n", escape_control_characters(mask_secrets(error.what())));
    }
  }
  if (reports.empty()) return kExitUnreadable;
  std::ranges::stable_sort(reports, std::greater{}, [](const report::InputReport& input_report) {
    const RecoveryAction action = input_report.report.action.value_or(RecoveryAction::none);
    return std::tuple(action, input_report.report.has_error(), !input_report.report.findings.empty());
  });
  const auto render = arguments.json                 ? report::render_combined_json
                      : arguments.html               ? report::render_combined_html
                      : arguments.print_suppressions ? report::render_combined_suppressions
                                                     : report::render_combined_text;
  write_all(STDOUT_FILENO, render(reports), "standard output");
  return reports.size() == inputs.size() ? 0 : kExitUnreadable;
}

int run_explain(const ExplainArguments& arguments) {
  const std::vector<std::string> inputs =
      arguments.positionals.empty() ? std::vector{find_latest_incident_path()} : group_inputs(arguments.positionals);
  if (inputs.size() > 1) return explain_multiple_inputs(arguments, inputs);
  const auto render = arguments.json                 ? report::render_json
                      : arguments.html               ? report::render_html
                      : arguments.print_suppressions ? report::render_suppressions
                                                     : report::render_text;
  write_all(STDOUT_FILENO, render(explain_input(inputs.front(), arguments.suppressions)), "standard output");
  return 0;
}

Action declare_explain(CLI::App& options) {
  const auto arguments = std::make_shared<ExplainArguments>();
  options
      .add_option("input", arguments->positionals,
                  "Incidents (default: the latest), core dumps or logs, or an error message; - reads standard input")
      ->type_name("PATH|TEXT|-");
  CLI::Option* json = options.add_flag("--json", arguments->json, "Print the report as JSON");
  CLI::Option* html =
      options.add_flag("--html", arguments->html, "Print the report as one self-contained page")->excludes(json);
  options.add_flag("--print-suppressions", arguments->print_suppressions, "Print a file that suppresses the findings")
      ->excludes(json, html);
  options.add_option("--suppressions", "Omit an incident's findings that FILE lists")
      ->type_name("FILE")
      ->check(validate_nonempty)
      ->each([arguments](const std::string& path) { arguments->suppressions = load_suppressions(path); });
  return [arguments] { return run_explain(*arguments); };
}

const Registration kExplain({"explain", "Explain an incident, core dump, kernel log or error text", kExitUnreadable,
                             kExitUnreadable, declare_explain});

}  // namespace
}  // namespace cuwarden::cli
