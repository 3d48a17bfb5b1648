#include "supervise/monitor/library_scanner.h"

#include <sys/stat.h>

#include <algorithm>
#include <format>

#include "base/subprocess.h"
#include "base/text.h"
#include "supervise/history/history_format.h"
#include "supervise/process/log.h"
#include "supervise/session/session.h"

namespace cuwarden::supervise {
namespace {

// A shell loop may start millions of processes, and the first few are representative.
constexpr int kMaxScannedProcesses = 16;

std::string get_library_stem(const fs::path& library) {
  const std::string name = library.filename();
  return name.substr(0, name.find(".so"));
}

// A file's name seldom has its complete version, so add its size and modification time.
std::string describe_file_version(const fs::path& file) {
  struct stat file_status{};
  if (stat(file.c_str(), &file_status) != 0) return file.filename();
  return std::format("{} ({} bytes, {})", file.filename().string(), format_count(file_status.st_size),
                     format_time(file_status.st_mtime, "%F %T UTC", gmtime_r));
}

// These launchers start ranks through a daemon. mpirun does so only for other hosts, through ssh or srun.
bool starts_remote_ranks(const Process& process, const std::vector<Process>& processes) {
  static const std::set<std::string> kSchedulerLaunchers{"srun", "aprun", "jsrun", "blaunch", "pdsh"};
  static const std::set<std::string> kMpiLaunchers{"mpirun", "mpiexec", "mpiexec.hydra", "orterun", "prterun"};
  if (kSchedulerLaunchers.contains(process.name)) return true;
  return kMpiLaunchers.contains(process.name) && std::ranges::any_of(processes, [&](const Process& child) {
           return child.parent_pid == process.pid && (child.name == "ssh" || kSchedulerLaunchers.contains(child.name));
         });
}

}  // namespace

bool is_cuda_library(const fs::path& file) {
  static const std::set<std::string> kCudaLibraryStems{"libcudart",     "libcublas",   "libcublasLt",  "libcudnn",
                                                       "libcufft",      "libcurand",   "libcusolver",  "libcusparse",
                                                       "libcusparseLt", "libcutensor", "libnccl",      "libnvrtc",
                                                       "libnvJitLink",  "libnvinfer",  "libtorch_cuda"};
  return kCudaLibraryStems.contains(get_library_stem(file));
}

EnvironmentVersions LibraryScanner::get_versions(const fs::path& driver) const {
  // The driver is installed as libcuda.so.580.95.05.
  constexpr std::string_view kVersionPrefix = "libcuda.so.";
  const std::string name = driver.filename();
  const bool has_version =
      name.starts_with(kVersionPrefix) && name.find('.', kVersionPrefix.size()) != std::string::npos;
  EnvironmentVersions versions = versions_;
  versions["driver"] = has_version ? name.substr(kVersionPrefix.size()) : describe_file_version(driver);
  return versions;
}

void LibraryScanner::add_libraries(const std::set<fs::path>& mapped_files) {
  for (const fs::path& file : mapped_files) {
    if (is_cuda_library(file) && !versions_.contains(get_library_stem(file)))
      versions_[get_library_stem(file)] = describe_file_version(file);
  }
}

void LibraryScanner::report_remote_launcher(const std::vector<Process>& processes) {
  const auto launcher =
      std::ranges::find_if(processes, [&](const Process& process) { return starts_remote_ranks(process, processes); });
  if (launcher == processes.end()) return;
  const std::vector<std::string> arguments = read_proc_strings(launcher->pid, "cmdline");
  const auto runs_cuwarden = [](const std::string& argument) {
    return fs::path(argument).filename() == "cuwarden" || argument.find("cuwarden run") != std::string::npos;
  };
  if (arguments.empty() || std::ranges::any_of(arguments, runs_cuwarden)) return;
  has_reported_launcher_ = true;
  log_message(std::format(
      "process {} starts ranks outside this job's process tree, where they are not supervised. To supervise "
      "each rank: {} [OPTIONS] cuwarden run -- COMMAND",
      format_first_processes({*launcher}), launcher->name));
}

void LibraryScanner::scan_processes(const std::vector<Process>& processes) {
  if (!has_reported_launcher_) report_remote_launcher(processes);
  for (const Process& process : processes) {
    if (process.name.starts_with(kHelperPrefix)) continue;  // a helper of a nested cuwarden
    const std::set<fs::path> mapped_files = list_mapped_libraries(process.pid);
    add_libraries(mapped_files);
    const auto is_mapped = [&](const fs::path& library) {
      return std::ranges::count(mapped_files, get_library_stem(library), get_library_stem) > 0;
    };
    if (!is_mapped("libcuda.so") || is_mapped(kAgentFile) || untraced_processes_.size() >= kMaxScannedProcesses)
      continue;
    if (std::ranges::count(untraced_processes_, process.pid, &incident::JobProcess::pid) > 0) continue;
    if (untraced_processes_.empty()) {
      log_message("process " + format_first_processes({process}) +
                  " uses CUDA untraced, so its faults cannot be diagnosed. Preserve its LD_LIBRARY_PATH, LD_AUDIT and "
                  "CUWARDEN_SESSION");
    }
    untraced_processes_.push_back({.pid = process.pid, .name = process.name, .untraced = true});
  }
}

void LibraryScanner::scan_traced_process(const TracedProcess& traced) {
  if (scanned_trace_count_ >= kMaxScannedProcesses) return;
  ++scanned_trace_count_;
  const fs::path executable = trace::read_snapshot(traced.path).executable;
  if (!executable.empty())
    versions_.emplace("program " + executable.filename().string(), describe_file_version(executable));
  if (traced.process) add_libraries(list_mapped_libraries(traced.process->pid));
}

void LibraryScanner::add_gpu(const trace::Context& device) {
  gpus_.insert(format_device_label(device));
  std::string& gpu_labels = versions_["GPU"] = "";
  for (const std::string& gpu : gpus_) gpu_labels += (gpu_labels.empty() ? "" : " and ") + gpu;
}

}  // namespace cuwarden::supervise
