#include "batch/execution/batch.h"

#include <unistd.h>

#include <format>
#include <memory>

#include "base/exit_status.h"
#include "base/print.h"
#include "base/text.h"
#include "batch/local/worker_pool.h"
#include "batch/render/render.h"
#include "batch/slurm/task.h"
#include "batch/store/state_lookup.h"
#include "cli/run_options.h"

namespace cuwarden::cli {
namespace {

struct BatchArguments {
  batch::Options options;
  batch::LaunchOptions launch;
  std::vector<std::string> rerun;
  std::string sbatch;
  // Of `status` and `cancel`.
  bool json = false;
  bool all = false;
  std::string jobs;
  std::vector<batch::JobId> ids;
};

// The options that `batch` forwards to its workers and Slurm tasks.
void declare_launch_options(CLI::App& app, batch::LaunchOptions& launch) {
  app.add_option("--shell", launch.shell.path, "The shell that runs each line (that of the #! line, or bash)")
      ->option_text("PATH");
  app.add_option("--out", launch.output_directory, "Write each job's report and incident to DIR/JOB")
      ->option_text("DIR");
  app.add_flag_callback("--no-test", [&] { launch.test_gpus = false; }, "Never run the self-test");
  declare_run_options(app, launch.supervision);
}

std::vector<std::string> format_launch_arguments(const CLI::App& app, const batch::LaunchOptions& launch) {
  std::vector<std::string> arguments = format_run_options(app);
  if (!launch.output_directory.empty()) arguments.push_back("--out=" + launch.output_directory.string());
  if (!launch.test_gpus) arguments.emplace_back("--no-test");
  return arguments;
}

std::string format_resume_options(const CLI::App& app) {
  std::string text;
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_lnames().empty() || option->check_lname("rerun") || option->check_lname("state")) continue;
    for (const std::string& value : option->results()) {
      const bool is_bare_flag = value == "true" && option->get_expected_min() == 0;
      text += std::format(" --{}{}", option->get_lnames().front(), is_bare_flag ? "" : "=" + quote_for_shell(value));
    }
  }
  return text;
}

int run_batch(const CLI::App& app, BatchArguments& arguments) {
  batch::Options& options = arguments.options;
  if (options.job_file.empty() && isatty(STDIN_FILENO) != 0) {
    throw std::invalid_argument("a job file is required, with one shell command per line. See: cuwarden batch --help");
  }
  if (arguments.launch.supervision.use_quarantined) {
    throw std::invalid_argument("a batch cannot use quarantined GPUs. To clear one: cuwarden recover --gpu ID --clear");
  }
  if (options.job_file.empty()) options.job_file = "-";
  const std::map<std::string, batch::RerunFilter> rerun_kinds = {{"failed", batch::RerunFilter::failed},
                                                                 {"suspect", batch::RerunFilter::suspect},
                                                                 {"cancelled", batch::RerunFilter::cancelled}};
  for (const std::string& filter : arguments.rerun) options.rerun_filters.push_back(rerun_kinds.at(filter));
  options.policy.test_gpus = arguments.launch.test_gpus;
  options.launch_arguments = format_launch_arguments(app, arguments.launch);
  options.sbatch_arguments = CLI::detail::split_up(arguments.sbatch);
  options.shell = arguments.launch.shell.path;
  options.resume_options = format_resume_options(app);
  return options.use_slurm ? batch::run_on_slurm(options) : batch::run_locally(options);
}

batch::StateDirectory select_batch_directory(const batch::Options& options) {
  if (!options.state_directory.empty()) return batch::StateDirectory(options.state_directory);
  return options.job_file.empty() ? batch::StateDirectory::find_default_directory()
                                  : batch::find_state_directory(options.job_file);
}

std::vector<batch::JobId> select_jobs(const batch::JobTable& job_table, const std::string& filter) {
  std::vector<batch::JobId> ids;
  for (const auto& [line, request, attempt] : job_table.get_jobs()) {
    const bool is_selected =
        filter == "all" || filter == to_string(attempt.state) || (filter == "suspect" && attempt.is_suspect);
    if (is_selected && (line != 0 || attempt.state == batch::JobState::running)) ids.push_back(attempt.job_id);
  }
  return ids;
}

std::vector<std::string> get_job_filters() {
  std::vector<std::string> filters = {"all", "suspect"};
  for (const auto& [state, name] : batch::kJobStateNames) filters.emplace_back(name);
  return filters;
}

int print_batch_status(BatchArguments& arguments) {
  // The value of --jobs is optional, so in `--jobs failed` it is parsed as FILE.
  std::string& file = arguments.options.job_file;
  if (arguments.jobs == "all" && std::ranges::contains(get_job_filters(), file) && !fs::is_regular_file(file)) {
    arguments.jobs = std::exchange(file, "");
  }
  const batch::StateDirectory directory = select_batch_directory(arguments.options);
  batch::BatchSnapshot snapshot(directory);
  const bool should_list_jobs = !arguments.jobs.empty();
  const auto ids =
      should_list_jobs ? select_jobs(snapshot.get_job_table(), arguments.jobs) : std::vector<batch::JobId>();
  if (arguments.json) {
    print_formatted("{}", format_status_json(snapshot, directory, should_list_jobs ? &ids : nullptr));
  } else if (should_list_jobs) {
    for (const batch::JobId id : ids)
      print_formatted("{}", format_job_result(snapshot.get_job_table().get_job(id).attempt, snapshot.get_command(id)));
  } else {
    print_formatted("{}", format_status_text(snapshot.get_status(), directory));
  }
  return 0;
}

int cancel_jobs(const BatchArguments& arguments) {
  if (!arguments.all && arguments.ids.empty()) throw std::invalid_argument("a job number or --all is required");
  const batch::StateDirectory directory = select_batch_directory(arguments.options);
  const batch::BatchSnapshot snapshot(directory);
  const batch::JobTable& job_table = snapshot.get_job_table();
  const size_t count =
      request_cancellation(directory, job_table, arguments.all ? select_jobs(job_table, "all") : arguments.ids);
  print_formatted("Cancelling {} in {}\n", format_quantity(count, "unfinished job"),
                  escape_control_characters(directory.get_root().string()));
  return 0;
}

void declare_state_option(CLI::App& app, batch::Options& options) {
  app.add_option("--state", options.state_directory, "State directory, for the store and the logs (FILE.cuwarden)")
      ->option_text("DIR");
}

Action declare_batch(CLI::App& app) {
  const auto arguments = std::make_shared<BatchArguments>();
  batch::Options& options = arguments->options;
  app.add_option("FILE", options.job_file, "One shell command per line; - or none reads standard input");
  declare_state_option(app, options);
  app.add_option("--rerun", arguments->rerun, "Rerun the failed, suspect or cancelled jobs")
      ->option_text("WHICH")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember({"failed", "suspect", "cancelled"}));
  CLI::Option* slurm = app.add_flag("--slurm", options.use_slurm, "Submit the jobs to Slurm, as job arrays");
  app.add_option("--sbatch", arguments->sbatch, "Additional options for sbatch")
      ->option_text("'OPTIONS'")
      ->needs(slurm);
  app.add_option("--gpus,--gpu", options.gpus, "Use only these GPUs: indices, UUIDs or PCI addresses")
      ->option_text("LIST")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->excludes(slurm);
  app.add_option("--per-gpu", options.policy.jobs_per_gpu, "Concurrent jobs per GPU (1)")
      ->option_text("N")
      ->check(CLI::Range(1, 64))
      ->excludes(slurm);
  app.add_option("--test-every", "Interval of the self-test between jobs, per GPU (10m)")
      ->option_text("TIME")
      ->each([&](const std::string& text) { options.policy.test_interval = parse_duration(text); })
      ->excludes(slurm);
  app.add_flag("--recover", options.policy.recover_gpus, "Run `cuwarden recover --yes` on a GPU that fails its test")
      ->excludes(slurm);
  declare_launch_options(app, arguments->launch);

  CLI::App* status_app = app.add_subcommand("status", "Show batch status");
  status_app->add_option("FILE", options.job_file, "The batch's job file, if there are several");
  declare_state_option(*status_app, options);
  status_app->add_flag("--json", arguments->json, "Print JSON");
  status_app->add_flag("--jobs{all}", arguments->jobs, "List the jobs; --jobs=STATE or --jobs=suspect filters them")
      ->check(CLI::IsMember(get_job_filters()));

  CLI::App* cancel_app = app.add_subcommand("cancel", "Cancel running or queued jobs");
  cancel_app->add_option("JOB", arguments->ids, "Job numbers");
  cancel_app->add_flag("--all", arguments->all, "Cancel all unfinished jobs");
  declare_state_option(*cancel_app, options);

  return [=, &app] {
    if (status_app->parsed()) return print_batch_status(*arguments);
    return cancel_app->parsed() ? cancel_jobs(*arguments) : run_batch(app, *arguments);
  };
}

// The hidden commands take the state directory, and the name of a journal or a job array.
template <int (*kEntryPoint)(const batch::StateDirectory&, const std::string&, const batch::LaunchOptions&)>
Action declare_batch_helper(CLI::App& app) {
  const auto arguments = std::make_shared<BatchArguments>();
  app.add_option("directory", arguments->options.state_directory)->required();
  app.add_option("name", arguments->options.job_file)->required();
  app.add_option("--shell-option", arguments->launch.shell.options)->allow_extra_args(false);
  declare_launch_options(app, arguments->launch);
  return [=] {
    return kEntryPoint(batch::StateDirectory(arguments->options.state_directory), arguments->options.job_file,
                       arguments->launch);
  };
}

int run_batch_worker(const batch::StateDirectory& directory, const std::string& journal,
                     const batch::LaunchOptions& launch) {
  batch::run_worker(directory, journal, launch);
  return 0;
}

int run_batch_task(const batch::StateDirectory& directory, const std::string& array,
                   const batch::LaunchOptions& launch) {
  return batch::run_slurm_task({directory, array}, launch);
}

const Registration kBatch({"batch", "Run a file of jobs on several GPUs, with resumable progress", kExitUsageError,
                           kExitUsageError, declare_batch});
const Registration kWorker({"batch-worker", "", kExitUsageError, kExitFailure, declare_batch_helper<run_batch_worker>});
const Registration kTask({"batch-task", "", kExitUsageError, kExitFailure, declare_batch_helper<run_batch_task>});

}  // namespace
}  // namespace cuwarden::cli
