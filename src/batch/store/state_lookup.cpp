#include "batch/store/state_lookup.h"

#include <format>
#include <optional>
#include <stdexcept>

#include "base/files.h"
#include "batch/job_file/watcher.h"
#include "batch/store/store.h"

namespace cuwarden::batch {
namespace {

constexpr std::string_view kStreamDirectory = "stdin.cuwarden";

// Returns the job file that the batch in `directory` last ran, or an empty path if that is unknown.
fs::path read_job_file_path(const fs::path& directory) try {
  const std::string job_file =
      Store(StateDirectory(directory).get_readable_store(), Store::Access::read).read_config().job_file;
  return job_file.empty() ? fs::path() : fs::weakly_canonical(fs::absolute(directory).parent_path() / job_file);
} catch (const std::runtime_error&) {  // reported once the caller opens that store
  return {};
}

// Version 1 gave every file of a name the same store, and may have recorded a path from before the project was copied.
bool has_version_1_store(const fs::path& directory) {
  return Store(StateDirectory(directory).get_readable_store(), Store::Access::read).get_version() == 1;
}

// Returns the state directory in `parent` that belongs to `file`, or that belonged to a since removed file of its name.
std::optional<StateDirectory> find_state_directory_in(const fs::path& parent, const fs::path& file) {
  const std::string name = file.filename();
  const fs::path expected_path = fs::weakly_canonical(fs::absolute(file));
  std::optional<StateDirectory> orphan;
  for (const fs::path& directory : list_directory(parent)) {
    const bool has_default_name = directory.stem() == name;
    if (directory.extension() != kStateExtension || !(has_default_name || directory.stem().stem() == name)) continue;
    const fs::path owner = read_job_file_path(directory);
    if (owner == expected_path) return StateDirectory(directory);
    std::error_code error;
    if (has_default_name && (!fs::exists(owner, error) || has_version_1_store(directory)))
      orphan = StateDirectory(directory);
  }
  return orphan;
}

}  // namespace

StateDirectory select_state_directory(const std::string& file) {
  if (is_stream(file)) return StateDirectory(kStreamDirectory);
  if (const std::optional<StateDirectory> existing = find_state_directory_in(".", file)) return *existing;
  const std::string name = fs::path(file).filename();
  fs::path directory = std::format("{}{}", name, kStateExtension);
  for (int suffix = 2; fs::exists(directory); ++suffix)
    directory = std::format("{}.{}{}", name, suffix, kStateExtension);
  return StateDirectory(directory);
}

StateDirectory find_state_directory(const std::string& file) {
  if (file == "-") return StateDirectory(kStreamDirectory);
  for (const fs::path& parent : {fs::path("."), fs::absolute(file).parent_path(),
                                 StateDirectory::get_latest_directory().get_root().parent_path()}) {
    if (const std::optional<StateDirectory> existing = find_state_directory_in(parent, file)) return *existing;
  }
  throw std::runtime_error(std::format("no batch of {} was found; specify its state directory with --state DIR", file));
}

}  // namespace cuwarden::batch
