#include "selftest/check_command.h"

#include <unistd.h>

#include <algorithm>
#include <format>
#include <stdexcept>

#include "base/exit_status.h"
#include "base/print.h"
#include "base/text.h"
#include "selftest/check_report.h"
#include "selftest/driver_verdict.h"

namespace cuwarden::selftest {
namespace {

using namespace std::chrono_literals;

// One progress line for all GPUs: redrawn on a terminal, and otherwise printed every 10 s.
class ProgressLine {
 public:
  ~ProgressLine() {
    if (is_drawn_ && is_terminal_) std::fputs("\r\x1b[K", stderr);
  }

  void operator()(const Progress& progress) {
    const auto now = std::chrono::steady_clock::now();
    if (now - last_draw_time_ < (!is_terminal_ ? 10s : is_drawn_ ? 200ms : 1s)) return;
    last_draw_time_ = now;
    is_drawn_ = true;
    const std::string text = std::format("cuwarden: {} test, {:.0f}%", progress.step, 100 * progress.fraction);
    print_formatted(stderr, "{}", is_terminal_ ? "\r\x1b[K" + text : text + "\n");
  }

 private:
  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  bool is_drawn_ = false;
  std::chrono::steady_clock::time_point last_draw_time_ = std::chrono::steady_clock::now();
};

std::vector<Result> check_health_with_progress(const std::vector<gpu::Gpu>& gpus, const gpu::HealthReport& health,
                                               Options options) {
  ProgressLine progress;
  options.on_progress = std::ref(progress);
  return check_health(gpus, health, options);
}

}  // namespace

std::expected<std::vector<gpu::Gpu>, std::string> select_gpus(const std::vector<gpu::Gpu>& all_gpus,
                                                              const std::vector<std::string>& gpu_ids) try {
  if (all_gpus.empty()) return {};  // the driver's error explains more than an unknown ID would
  std::vector<gpu::Gpu> selected = gpu_ids.empty() ? gpu::list_visible_gpus(all_gpus) : std::vector<gpu::Gpu>{};
  const auto add_gpu = [&](const gpu::Gpu& candidate) {
    if (!std::ranges::contains(selected, candidate.index, &gpu::Gpu::index)) selected.push_back(candidate);
  };
  for (const std::string& id : gpu_ids) add_gpu(gpu::find_gpu(all_gpus, id));
  // CUDA does not list a severely faulty GPU, and omitting it would look like a pass.
  if (gpu_ids.empty() && std::getenv("CUDA_VISIBLE_DEVICES") == nullptr) std::ranges::for_each(all_gpus, add_gpu);
  std::ranges::sort(selected, {}, &gpu::Gpu::index);
  return selected;
} catch (const std::invalid_argument& error) {
  return std::unexpected(error.what());
}

int run_check_command(const CheckArguments& arguments) {
  const gpu::HealthReport health = gpu::update_health();
  const gpu::Inventory& inventory = health.inventory;
  const auto gpus = select_gpus(inventory.gpus, arguments.gpu_ids);
  if (!gpus) {
    print_formatted(stderr, "cuwarden: {}\n", escape_control_characters(gpus.error()));
    return kExitUsageError;
  }
  CheckReport report{.gpus = *gpus, .results = check_health_with_progress(*gpus, health, arguments.options)};
  if (arguments.gpu_ids.empty() || gpus->empty()) report.reason = inventory.error;
  if (gpus->empty() && report.reason.empty())
    report.reason = inventory.gpus.empty() ? "the driver lists no GPU" : "CUDA_VISIBLE_DEVICES hides every GPU";

  print_formatted("{}", arguments.prints_json ? format_check_json(report) : format_check_text(report));
  if (!arguments.prints_json && !report.reason.empty()) {
    print_formatted(stderr, "cuwarden: could not test: {}\n  Next: cuwarden status\n",
                    escape_control_characters(report.reason));
  }
  const Verdict verdict = report.get_verdict();
  return verdict == Verdict::pass ? 0 : verdict == Verdict::fail ? kExitFaulty : kExitUnknown;
}

}  // namespace cuwarden::selftest
