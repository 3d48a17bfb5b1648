// Converts evidence to findings. These functions read no file and no clock.
#pragma once

#include "diagnose/queries/finding_types.h"
#include "gpu/xid/xid.h"
#include "incident/model/incident.h"

namespace cuwarden::diagnose {

// The report has no findings if there is nothing to report. Trigger::inspect always produces one.
Report diagnose_incident(const incident::Incident& incident);

Report diagnose_kernel_log(const gpu::KernelLog& log);

// Explains the CUDA errors in a message, name, number or traceback. No findings if `text` contains none.
Report diagnose_error_text(std::string_view text);

}  // namespace cuwarden::diagnose
