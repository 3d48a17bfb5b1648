// Each subcommand is one file with a static Registration.
#pragma once

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <functional>
#include <vector>

namespace cuwarden::cli {

// Runs once the command line is parsed, and returns the exit status.
using Action = std::function<int()>;

struct Command {
  const char* name;
  const char* summary;  // empty for internal helpers, which --help omits
  int usage_status;     // the exit status for a usage error
  int failure_status;   // the exit status for an exception
  Action (*declare_options)(CLI::App& options);
};

std::vector<Command>& get_commands();

// A CLI11 validator: an unset shell variable must not select the option's default.
inline std::string validate_nonempty(const std::string& value) { return value.empty() ? "the value is empty" : ""; }

struct Registration {
  explicit Registration(const Command& command) { get_commands().push_back(command); }
};

}  // namespace cuwarden::cli
