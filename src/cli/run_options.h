// The options that `run` and `batch` share.
#pragma once

#include "cli/command.h"
#include "supervise/job.h"

namespace cuwarden::cli {

// Reads the file of --suppressions. Throws if it is unreadable or has an invalid line.
std::vector<Suppression> load_suppressions(const fs::path& path);

// Parsing fills in `job`, which has to outlive `app`.
void declare_run_options(CLI::App& app, supervise::Options& job);

// Returns the shared options that were given, as arguments for another `cuwarden run`.
std::vector<std::string> format_run_options(const CLI::App& app);

}  // namespace cuwarden::cli
