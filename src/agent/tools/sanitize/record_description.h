// Works out what one record of a probe means. It needs the state's lock.
#pragma once

#include "agent/tools/sanitize/checked_launch.h"

namespace cuwarden::agent::sanitize {

// `record` is of `launch`. Returns nullopt if the access was valid after all.
std::optional<trace::InvalidAccess> describe_access(const code::ProbeRecord& record, const CheckedLaunch& launch,
                                                    bool can_call_driver);

}  // namespace cuwarden::agent::sanitize
