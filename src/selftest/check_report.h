// The outcome of `cuwarden check` for several GPUs, as text and as JSON. Pure.
#pragma once

#include <string>
#include <vector>

#include "gpu/device/inventory.h"
#include "selftest/result.h"

namespace cuwarden::selftest {

struct CheckReport {
  std::vector<gpu::Gpu> gpus;
  std::vector<Result> results;  // in the order of `gpus`
  std::string reason;           // why `gpus` is empty or may be incomplete; otherwise empty

  // Returns fail if any GPU failed, and pass only if all passed and `reason` is empty.
  Verdict get_verdict() const;
};

std::string format_check_text(const CheckReport& report);  // omits `reason`
std::string format_check_json(const CheckReport& report);

}  // namespace cuwarden::selftest
