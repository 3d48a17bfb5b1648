// The undo commands, each stored before its change, so that the next recovery can roll back one that was killed. The
// file is in /run: only root can write there, and a reboot, which undoes every change, clears it.
#pragma once

#include <vector>

#include "base/files.h"
#include "recover/commands.h"

namespace cuwarden::recover {

class UndoLog {
 public:
  // Throws if another recovery is in progress.
  UndoLog();

  // Returns true if a recovery was interrupted or is in progress. Needs no privileges.
  static bool has_entries();

  // In the order of the changes; execute them in reverse.
  const std::vector<Command>& get_entries() const { return entries_; }
  void store_entries(std::vector<Command> entries);

 private:
  Fd lock_;
  std::vector<Command> entries_;
};

}  // namespace cuwarden::recover
