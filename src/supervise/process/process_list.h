// Lists and names a job's processes. base/procfs.h reads /proc.
#pragma once

#include <sys/types.h>

#include <set>
#include <string>
#include <vector>

#include "base/procfs.h"

namespace cuwarden::supervise {

using Process = ProcessStat;

// Returns `root_pid` and its descendants, without this process's own helpers. Unlike list_descendants(), its cost is
// independent of the machine's process count, but it may miss some processes while others exit.
std::vector<Process> list_descendants_fast(pid_t root_pid);

std::set<fs::path> list_mapped_libraries(pid_t pid);

// "4410 (python3), 4411 (python3) and 6 more"
std::string format_first_processes(const std::vector<Process>& processes);
std::string format_all_processes(const std::vector<Process>& processes);

// Sets the name that `ps` and `pkill` show for this process. Overwrites argv.
void set_process_title(const char* title);

}  // namespace cuwarden::supervise
