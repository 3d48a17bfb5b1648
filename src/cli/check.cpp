#include <unistd.h>

#include <memory>

#include "base/exit_status.h"
#include "base/text.h"
#include "cli/command.h"
#include "selftest/check_command.h"
#include "selftest/sanitizer_worker.h"
#include "selftest/worker.h"

namespace cuwarden::cli {
namespace {

using namespace std::chrono_literals;
using selftest::Level;

std::chrono::nanoseconds parse_burn_duration(const std::string& text) try {
  const std::chrono::nanoseconds time = parse_duration(text);
  if (time <= 0s) throw std::invalid_argument("a positive duration is required, such as 10m");
  return time;
} catch (const std::invalid_argument& error) {
  throw CLI::ValidationError(error.what());
}

Action declare_check(CLI::App& app) {
  const auto arguments = std::make_shared<selftest::CheckArguments>();
  selftest::Options& options = arguments->options;
  const auto* level = app.add_option("--level")
                          ->description("quick (the default), memory, or burn; each includes those before it")
                          ->option_text("LEVEL")
                          ->check(CLI::IsMember({"quick", "memory", "burn"}))
                          ->each([&](const std::string& name) {
                            options.level = find_enum_value(selftest::kLevelNames, name).value();
                          });
  app.add_option("--gpu", arguments->gpu_ids,
                 "An index, UUID or PCI address, or several (default: all that CUDA may use)")
      ->option_text("ID")
      ->delimiter(',');
  auto* duration =
      app.add_option("--duration")->description("Duration of the burn-in test (60s); implies --level burn");
  duration->type_name("TIME")->each(
      [&](const std::string& text) { options.burn_duration = parse_burn_duration(text); });
  app.add_flag("--json", arguments->prints_json, "Print the results as JSON");
  app.callback([&options, level, duration] {
    if (duration->empty()) return;
    if (!level->empty() && options.level != Level::burn) throw CLI::ValidationError("--duration requires --level burn");
    options.level = Level::burn;
  });
  return [arguments] { return selftest::run_check_command(*arguments); };
}

Action declare_selftest_worker(CLI::App& app) {
  for (const char* name : {"level", "nanoseconds", "uuid"}) app.add_option(name)->required();
  app.add_option("peer");
  return [&app]() -> int {
    const auto get_argument = [&](const char* name) { return app[name]->as<std::string>(); };
    selftest::run_worker(get_argument("uuid"), get_argument("peer"),
                         {find_enum_value(selftest::kLevelNames, get_argument("level")).value(),
                          std::chrono::nanoseconds(std::stoll(get_argument("nanoseconds")))});
    _exit(0);  // the driver's exit handlers would wait for a hung GPU
  };
}

Action declare_sanitizer_worker(CLI::App& app) {
  const CLI::Option* ordinal = app.add_option("ordinal");
  return [ordinal]() -> int {
    _exit(ordinal->empty() ? selftest::print_cuda_architectures() : selftest::run_sanitizer_cases(ordinal->as<int>()));
  };
}

const Registration kSanitizerWorker({selftest::kSanitizerWorkerCommand, "", kExitUsageError, kExitUnknown,
                                     declare_sanitizer_worker});
const Registration kCheck({"check", "Test whether the GPUs still compute correctly", kExitUsageError, kExitUnknown,
                           declare_check});
const Registration kSelftestWorker({selftest::kWorkerCommand, "", kExitUsageError, kExitUnknown,
                                    declare_selftest_worker});

}  // namespace
}  // namespace cuwarden::cli
