// The invoking user: under sudo, the user who ran sudo, and otherwise the effective user.
#pragma once

#include <string>
#include <vector>

#include "base/files.h"

namespace cuwarden {

unsigned get_invoking_user();

// Lists this process's ancestors, starting with its parent.
std::vector<int> list_ancestor_pids();

// Returns the variable `name` from this process's environment, or else from that of the sudo ancestor, which drops most
// variables. Empty if unset.
std::string get_invoking_user_variable(const char* name);

// Sets this thread's file system UID and GID to the invoking user's, so that root creates no state file that the user
// cannot access.
class ScopedUserIdentity {
 public:
  ScopedUserIdentity();
  ScopedUserIdentity(const ScopedUserIdentity&) = delete;
  ~ScopedUserIdentity();

  const fs::path& get_state_directory() const { return state_directory_; }

 private:
  fs::path state_directory_;
  bool is_switched_ = false;
};

}  // namespace cuwarden
