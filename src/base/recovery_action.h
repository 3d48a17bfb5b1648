// The recovery that a GPU error requires. `gpu` determines it, and findings report it.
#pragma once

#include "base/enum_names.h"

namespace cuwarden {

// Incidents store the values, which increase with severity.
enum class RecoveryAction { none = 0, restart_program = 1, reset_gpu = 2, reboot = 3, power_cycle = 4 };

inline constexpr auto kRecoveryActionNames = std::to_array<EnumName<RecoveryAction>>({
    {RecoveryAction::none, "none"},
    {RecoveryAction::restart_program, "restart-program"},
    {RecoveryAction::reset_gpu, "reset-gpu"},
    {RecoveryAction::reboot, "reboot"},
    {RecoveryAction::power_cycle, "power-cycle"},
});

}  // namespace cuwarden
