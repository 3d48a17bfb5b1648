// Scans the files that the job's processes have mapped, to find processes that loaded the driver without the agent, and
// to record the versions that the run used.
#pragma once

#include <map>
#include <set>

#include "supervise/history/run_history.h"
#include "supervise/monitor/traced_processes.h"

namespace cuwarden::supervise {

class LibraryScanner {
 public:
  // Logs the first process that uses CUDA untraced, and the first that starts ranks outside the process tree.
  void scan_processes(const std::vector<Process>& processes);
  void scan_traced_process(const TracedProcess& traced);
  void add_gpu(const trace::Context& device);

  const std::vector<incident::JobProcess>& get_untraced_processes() const { return untraced_processes_; }
  EnvironmentVersions get_versions(const fs::path& driver) const;

 private:
  void report_remote_launcher(const std::vector<Process>& processes);
  void add_libraries(const std::set<fs::path>& mapped_files);

  std::vector<incident::JobProcess> untraced_processes_;
  EnvironmentVersions versions_;
  std::set<std::string> gpus_;
  int scanned_trace_count_ = 0;
  bool has_reported_launcher_ = false;
};

bool is_cuda_library(const fs::path& file);

}  // namespace cuwarden::supervise
