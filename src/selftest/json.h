// The JSON of a result, for `check --json` and for the worker protocol. Unknown values are omitted.
#pragma once

#include "base/json.h"
#include "selftest/result.h"

namespace cuwarden::selftest {

extern const FieldTable<Result> kResultFields;

}  // namespace cuwarden::selftest
