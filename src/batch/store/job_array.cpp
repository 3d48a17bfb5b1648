#include "batch/store/job_array.h"

#include <format>

#include "batch/store/journal.h"

namespace cuwarden::batch {

std::vector<JobArray> JobArray::list_arrays(const StateDirectory& state_directory) {
  std::vector<JobArray> arrays;
  for (const fs::path& path : list_directory_or_throw(state_directory.get_submission_directory())) {
    if (JobArray array{state_directory, path.stem()}; array.get_assignments_path() == path)
      arrays.push_back(std::move(array));
  }
  return arrays;
}

fs::path JobArray::get_journal_path(size_t task_index) const {
  return state_directory.get_journal_directory() / std::format("{}.{}{}", name, task_index, kSlurmJournalExtension);
}

}  // namespace cuwarden::batch
