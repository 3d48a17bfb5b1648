// Makes the types and formatters of `finding` available unqualified, because nearly every function here uses them.
#pragma once

#include "finding/finding.h"

namespace cuwarden::diagnose {

using namespace finding;  // NOLINT(google-build-using-namespace)

}  // namespace cuwarden::diagnose
