#include <algorithm>
#include <array>

#include "cli/run_options.h"

namespace cuwarden::cli {
namespace {

// As in `--guard front -- ./program`, which would run "front".
void reject_stray_value(const CLI::App& app, const std::vector<std::string>& arguments) {
  if (arguments.size() < 2 || arguments[1] != "--" || app.parse_order().empty()) return;
  constexpr std::array<std::string_view, 5> kFlagValues{"end", "front", "memory", "uninit", "all"};
  const CLI::Option* last = app.parse_order().back();
  const bool is_option_value = std::ranges::contains(kFlagValues, arguments[0].substr(0, arguments[0].find(','))) ||
                               std::isdigit(arguments[0][0] & 0xff) != 0;
  if (is_option_value && !last->get_fnames().empty())
    throw CLI::ValidationError("the value needs an equals sign: " + last->get_name() + "=" + arguments[0]);
}

Action declare_run(CLI::App& app) {
  const auto job = std::make_shared<supervise::Options>();
  declare_run_options(app, *job);
  app.add_option("--gpu", job->gpu, "Run only on this GPU: nvidia-smi's index, a UUID or a PCI address")
      ->type_name("ID")
      ->check(validate_nonempty);
  app.add_option_function<std::string>(
         "--out", [job](const std::string& directory) { job->output_directory = directory; },
         "Write the incident here, and always write DIR/report.json")
      ->type_name("DIR")
      ->check(validate_nonempty);
  app.footer("The command comes last: cuwarden run [OPTIONS] -- COMMAND [ARGUMENT...]");
  // As a positional option, CLI11 would split arguments such as [a,b].
  app.prefix_command();
  app.callback([job, &app] {
    std::vector<std::string>& command = job->command = app.remaining();
    reject_stray_value(app, command);
    if (!command.empty() && command.front() == "--")
      command.erase(command.begin());
    else if (!command.empty() && command.front().starts_with('-'))
      throw CLI::ValidationError("there is no option " + command.front());
    if (command.empty()) throw CLI::ValidationError("a command is required, as in: cuwarden run -- ./program");
  });
  return [job]() -> int { exit_with_outcome(supervise::run_job(*job)); };
}

const Registration kRun({"run", "Run a program at native speed, and explain any GPU fault or hang",
                         supervise::kExitInternalError, supervise::kExitInternalError, declare_run});

}  // namespace
}  // namespace cuwarden::cli
