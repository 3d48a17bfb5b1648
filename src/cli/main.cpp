#include <sys/prctl.h>

#include <exception>
#include <format>
#include <string_view>

#include "base/exit_status.h"
#include "base/files.h"
#include "base/print.h"
#include "base/secrets.h"
#include "base/subprocess.h"
#include "base/text.h"
#include "cli/command.h"

namespace cuwarden::cli {

std::vector<Command>& get_commands() {
  static std::vector<Command> commands;
  return commands;
}

namespace {

// CLI11 takes the next word as an option's value even if it is "--" or another option, as after `--out $UNSET`.
// Only an option whose value is documented as OPTIONS, such as --sbatch, may take a word that starts with "--".
void reject_missing_values(CLI::App& app) {
  for (CLI::Option* option : app.get_options()) {
    if (!option->nonpositional() || option->get_expected_min() == 0) continue;
    const bool takes_options = option->get_option_text().contains("OPTIONS");
    // Unlike check(), transform() runs before the option's own validators.
    option->transform([takes_options](const std::string& value) {
      const bool is_missing = takes_options ? value == "--" : value.starts_with("--");
      if (is_missing) throw CLI::ValidationError("a value is required before " + value);
      return value;
    });
  }
  for (CLI::App* subcommand : app.get_subcommands({})) reject_missing_values(*subcommand);
}

int execute_command(const Command& command, int argc, char** argv) {
  // A helper is started through /proc/self/exe, and would be listed as "exe".
  if (*command.summary == '\0') prctl(PR_SET_NAME, std::format("{}{}", kHelperPrefix, command.name).c_str());
  try {
    CLI::App options(command.summary, std::format("cuwarden {}", command.name));
    const Action action = command.declare_options(options);
    reject_missing_values(options);
    try {
      options.parse(argc, argv);
    } catch (const CLI::Success& help) {
      return options.exit(help);
    } catch (const CLI::ParseError& error) {
      print_formatted(stderr, "cuwarden: {}\nSee: cuwarden {} --help\n",
                      escape_control_characters(mask_secrets(error.what())), command.name);
      return command.usage_status;
    }
    const int status = action();
    if (std::fflush(stdout) != 0) throw_errno("cannot write standard output");
    return status;
  } catch (const std::exception& error) {
    print_formatted(stderr, "cuwarden: {}\n", escape_control_characters(mask_secrets(error.what())));
    return command.failure_status;
  }
}

void print_usage(std::FILE* stream) {
  print_formatted(stream, "Usage: cuwarden COMMAND [--help]\n\n");
  for (const Command& command : get_commands()) {
    if (*command.summary != '\0') print_formatted(stream, "  {:<9} {}\n", command.name, command.summary);
  }
}

int dispatch_command(int argc, char** argv) {
  std::string help = "--help";
  if (argc == 3 && std::string_view(argv[1]) == "help") argv[1] = std::exchange(argv[2], help.data());
  const std::string_view name = argc > 1 ? argv[1] : "";
  for (const Command& command : get_commands()) {
    if (name == command.name) return execute_command(command, argc - 1, argv + 1);
  }
  if (name == "--version") {
    print_formatted("cuwarden {}\n", CUWARDEN_VERSION);
    return 0;
  }
  if (name == "--help" || name == "-h" || name == "help") {
    print_usage(stdout);
    return 0;
  }
  if (!name.empty())
    print_formatted(stderr, "cuwarden: there is no command '{}'\n",
                    escape_control_characters(mask_secrets(name, Syntax::argument)));
  print_usage(stderr);
  return kExitUsageError;
}

}  // namespace
}  // namespace cuwarden::cli

// NOLINTNEXTLINE(bugprone-exception-escape): only a failed write to standard error can still throw
int main(int argc, char** argv) { return cuwarden::cli::dispatch_command(argc, argv); }
