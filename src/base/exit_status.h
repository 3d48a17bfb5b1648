#pragma once

namespace cuwarden {

// `run` uses a different status, because its program can exit with any low status.
inline constexpr int kExitUsageError = 2;

inline constexpr int kExitFailure = 1;

// The results of `check`, `status` and `recover`, other than a healthy GPU.
inline constexpr int kExitFaulty = 1;
inline constexpr int kExitUnknown = 3;

}  // namespace cuwarden
