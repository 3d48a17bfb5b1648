#include "recover/undo_log.h"

#include <fcntl.h>

#include <algorithm>
#include <format>
#include <stdexcept>

#include "base/file_lock.h"
#include "base/json.h"
#include "base/procfs.h"
#include "base/system.h"

namespace cuwarden::recover {
namespace {

constexpr int kUndoLogVersion = 1;

fs::path get_undo_log_path() { return get_system_path("/run/cuwarden-undo.json"); }

}  // namespace

UndoLog::UndoLog() : lock_(open_file(get_system_path("/run/cuwarden-undo.lock"), O_RDWR | O_CREAT)) {
  if (!try_acquire_flock(lock_)) throw std::runtime_error("another recovery is in progress; wait for it to finish");
  if (!has_entries()) return;
  try {
    const Json json = Json::parse_text(read_file(get_undo_log_path(), size_t{1} << 20));
    if (const int version = get_member<int>(json, "version"); version != kUndoLogVersion) {
      throw FormatError("version", std::format("expected {}, found {}", kUndoLogVersion, version));
    }
    entries_ = get_member<std::vector<Command>>(json, "undo");
  } catch (const FormatError& error) {
    throw FormatError(
        std::format("{} is corrupted or from a newer cuwarden ({}); run the commands in it manually, and remove it",
                    get_undo_log_path().string(), error.what()));
  }
  std::erase(entries_, Command{});
}

bool UndoLog::has_entries() { return is_present(get_undo_log_path()); }

void UndoLog::store_entries(std::vector<Command> entries) {
  if (entries.empty()) {
    fs::remove(get_undo_log_path());
  } else {
    replace_file(get_undo_log_path(),
                 Json().add_member("version", kUndoLogVersion).add_member("undo", to_json(entries)).to_string());
  }
  entries_ = std::move(entries);
}

}  // namespace cuwarden::recover
