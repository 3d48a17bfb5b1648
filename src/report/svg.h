// Inline SVG, styled by the page's classes.
#pragma once

#include "finding/finding.h"
#include "report/markup.h"

namespace cuwarden::report {

// Draws the buffer and the position of the access. Empty if either is unknown.
Html render_buffer_diagram(const finding::Finding& finding);

// Draws one lane for each stream, with the operations in queue order.
Html render_timeline_diagram(const std::vector<finding::TimelineEvent>& events);

}  // namespace cuwarden::report
