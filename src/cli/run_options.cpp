#include "cli/run_options.h"

#include <regex.h>

#include <algorithm>
#include <format>
#include <ranges>

#include "base/text.h"
#include "diagnose/queries/suppressions.h"

namespace cuwarden::cli {
namespace {

constexpr const char* kSupervisionGroup = "Supervision";
constexpr trace::SanitizerChecks kAllSanitizerChecks{.memory = true, .uninit = true};

template <class Duration>
auto make_duration_parser(Duration& destination) {
  return [&destination](const std::string& text) { destination = parse_duration(text); };
}

// Parses "0.01" or "1%". `example` is for the error message.
double parse_fraction(const std::string& text, std::string_view example) {
  char* rest = nullptr;
  const double number = std::strtod(text.c_str(), &rest);
  const bool is_percent = std::string_view(rest) == "%";
  const double fraction = is_percent ? number / 100 : number;
  if (fraction > 0 && fraction <= 1 && (*rest == '\0' || is_percent)) return fraction;
  throw std::invalid_argument(std::format("a fraction above 0 and up to 1 is required, such as {}, not {}", example,
                                          escape_control_characters(text)));
}

void parse_verify_rate(const std::string& text, trace::Settings& settings) {
  settings.verify = text == "auto" ? trace::Verify::within_budget : trace::Verify::by_fraction;
  if (settings.verify == trace::Verify::by_fraction) settings.verify_fraction = parse_fraction(text, "0.01");
}

// `list` is the comma-separated value of --sanitize.
trace::SanitizerChecks parse_sanitizer_checks(const std::string& list) {
  constexpr std::array<std::string_view, 3> kUnreleasedChecks{"race", "stream", "nan"};
  trace::SanitizerChecks checks;
  for (const auto part : std::views::split(list, ',')) {
    const std::string name = escape_control_characters(std::string_view(part));
    if (name == "all") {
      checks = kAllSanitizerChecks;
    } else if (name == "memory") {
      checks.memory = true;
    } else if (name == "uninit") {
      checks.uninit = true;
    } else {
      throw std::invalid_argument(
          std::ranges::contains(kUnreleasedChecks, name)
              ? std::format("the check '{}' is not in this release, which has 'memory' and 'uninit'", name)
              : std::format("there is no check '{}'; the checks are 'memory' and 'uninit'", name));
    }
  }
  return checks;
}

void parse_kernel_filter(const std::string& pattern, trace::Settings& settings) {
  const size_t max_size = settings.sanitize_kernels.chars.size() - 1;
  if (pattern.size() > max_size) {
    throw std::invalid_argument(
        std::format("the regular expression has {} bytes, and the limit is {}", pattern.size(), max_size));
  }
  regex_t regex;
  if (const int error = regcomp(&regex, pattern.c_str(), REG_EXTENDED | REG_NOSUB); error != 0) {
    std::array<char, 128> message{};
    regerror(error, &regex, message.data(), message.size());
    throw std::invalid_argument(std::format("'{}' is not a POSIX extended regular expression: {}",
                                            escape_control_characters(pattern), message.data()));
  }
  regfree(&regex);
  settings.sanitize_kernels = std::string_view(pattern);
}

}  // namespace

std::vector<Suppression> load_suppressions(const fs::path& path) {
  constexpr size_t kMaxFileBytes = size_t{1} << 20;  // an incident stores the rules
  return diagnose::parse_suppressions(read_file(path, kMaxFileBytes), path.native());
}

void declare_run_options(CLI::App& app, supervise::Options& job) {
  using Text = const std::string&;
  const auto add_flag = [&](Text name, Text help) {
    // Otherwise --use-quarantined=false would turn it on.
    return app.add_flag(name)->description(help)->group(kSupervisionGroup)->disable_flag_override(!name.ends_with('}'));
  };
  const auto add_option = [&](Text name, Text value, Text help) {
    return app.add_option(name)->description(help)->type_name(value)->group(kSupervisionGroup);
  };
  trace::Settings& settings = job.settings;

  add_flag("--guard{end}", "Catch the first access past the end of a buffer, or with =front, before its start")
      ->check(CLI::IsMember({"end", "front"}))
      ->each([&](Text side) { settings.guard = side == "end" ? trace::Guard::end : trace::Guard::front; });
  add_flag("--slice{500ms}", "Run a long kernel as several launches of at most this long (500ms)")
      ->each([&](Text text) {
        std::chrono::nanoseconds budget{};
        make_duration_parser(budget)(text);
        settings.slice = budget.count();
      });
  add_option("--guard-align", "BYTES", "Align buffers less than CUDA does (512), to catch reads just past their end")
      ->check(CLI::IsMember({1, 2, 4, 8, 16, 32, 64, 128, 256, 512}))
      ->needs("--guard")
      ->each([&](Text bytes) { settings.guard_alignment = std::stoul(bytes); });
  add_option("--guard-budget", "SIZE", "GPU memory that small buffers may waste before they share slabs (1/16 of free)")
      ->transform(CLI::AsSizeValue(false).description(""))
      ->needs("--guard")
      ->each([&](Text bytes) { settings.guard_budget = std::stoull(bytes); });
  add_flag("--guard-unmap-all", "Unmap every freed buffer, regardless of the overhead")
      ->needs("--guard")
      ->each([&](Text) { settings.guard_unmap_all = true; });
  add_flag("--verify-kernels{auto}",
           "Run some launches twice and compare: in 2% of the time, or with =FRACTION, that fraction of them")
      ->each([&](Text text) { parse_verify_rate(text, settings); });
  const std::array sanitizer_options{
      add_flag("--sanitize{all}",
               "Check every memory access inside the kernels, or with =memory only bounds, or with =uninit only "
               "initialization")
          ->each([&](Text list) { settings.sanitize = parse_sanitizer_checks(list); }),
      add_option("--sanitize-budget", "SHARE",
                 "Sanitize a sample of the launches, within this share of the time, such as 5%")
          ->each([&](Text text) { settings.sanitize_budget = parse_fraction(text, "5%"); }),
      add_option("--sanitize-kernels", "REGEX", "Sanitize only the kernels whose name contains a match")
          ->check(validate_nonempty)
          ->each([&](Text pattern) { parse_kernel_filter(pattern, settings); })};
  for (CLI::Option* option : sanitizer_options) {
    option->excludes("--slice", "--verify-kernels")->each([&](Text) {
      if (!settings.sanitize.is_any_enabled()) settings.sanitize = kAllSanitizerChecks;
    });
  }
  add_option("--suppressions", "FILE", "Count the findings that FILE lists, without reporting them")
      // A batch passes the path to tasks that run in other directories.
      ->transform([](Text path) { return path.empty() ? path : fs::absolute(path).string(); })
      ->check(validate_nonempty)
      ->each([&](Text path) { job.suppressions = load_suppressions(path); });
  add_option("--hang-timeout", "TIME", "Report and terminate the job once a kernel or driver call has taken this long")
      ->each(make_duration_parser(job.hang_timeout));
  add_option("--stall-notice", "TIME", "Print one notice once a kernel or driver call has taken this long (2m)")
      ->each(make_duration_parser(job.stall_notice));
  add_option("--kill-timeout", "TIME", "After SIGTERM, send SIGKILL once nothing has been written for this long (30s)")
      ->each(make_duration_parser(job.kill_timeout));
  add_flag("--stop-on-fault", "Terminate the job at its first GPU fault")->each([&](Text) {
    job.stop_on_fault = true;
  });
  app.add_option("--retries", job.retries, "After a GPU fault or hang, test the GPU and run again, up to N times")
      ->option_text("N")
      ->check(CLI::Range(0, 1'000'000))
      ->group(kSupervisionGroup);
  add_flag("--no-dump", "Do not enable the driver's core dumps")->each([&](Text) { settings.dumps = false; });
  add_option("--wait", "", "Whether a long wait for the GPU sleeps (the default) or spins")
      ->check(CLI::IsMember({"sleep", "spin"}))
      ->option_text("sleep|spin")
      ->each([&](Text mode) { settings.sleep_in_waits = mode == "sleep"; });
  add_flag("--use-quarantined", "Run even on a GPU that failed its test")->each([&](Text) {
    job.use_quarantined = true;
  });
}

std::vector<std::string> format_run_options(const CLI::App& app) {
  std::vector<std::string> arguments;
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_group() != kSupervisionGroup || option->count() == 0) continue;
    const std::string& value = option->results().back();
    const bool is_bare_flag = value == "true" && option->get_expected_min() == 0;
    arguments.push_back("--" + option->get_lnames().front() + (is_bare_flag ? "" : "=" + value));
  }
  return arguments;
}

}  // namespace cuwarden::cli
