// Assesses one GPU's health from NVML readings, its history and the kernel log, without testing it.
#pragma once

#include <string>
#include <vector>

#include "base/enum_names.h"
#include "gpu/device/inventory.h"
#include "gpu/health/history.h"

namespace cuwarden::gpu {

enum class Health { healthy = 0, unknown = 1, faulty = 2 };  // the values increase with severity

inline constexpr auto kHealthNames = std::to_array<EnumName<Health>>({
    {Health::healthy, "healthy"},
    {Health::unknown, "unknown"},
    {Health::faulty, "faulty"},
});
inline std::string_view to_string(Health health) { return get_enum_name(kHealthNames, health); }

int get_exit_status(Health health);

struct HealthAssessment {
  Health health = Health::healthy;
  Action required_action = Action::none;
  std::vector<std::string> faults;
  std::vector<std::string> warnings;
  DriverState driver;                  // its `faults` are those of `faults` that come from the driver
  std::string unknown_action_message;  // set if the driver asks for a recovery action that this version does not know

  bool allows_work() const { return health != Health::faulty && unknown_action_message.empty(); }
};

// Every command uses this assessment. `xids` are this GPU's events in the boot `boot_id`.
HealthAssessment assess_health(const Gpu& gpu, const History& history, const std::vector<XidEvent>& xids,
                               std::string_view boot_id);

// Precondition: the action of `event` is at least Action::reset_gpu.
DriverFault make_driver_fault(const XidEvent& event);

// Returns, for example, "Xid 31: a kernel or copy used ...".
std::string format_xid_label(const XidEvent& event);

}  // namespace cuwarden::gpu
