// The meaning of each Xid. Lookups do not allocate, because an Xid storm has millions of lines.
#pragma once

#include <string_view>

#include "gpu/xid/xid.h"

namespace cuwarden::gpu {

struct XidInfo {
  std::string_view text;  // empty for an unknown code
  XidCause cause = XidCause::unknown;
  Action action = Action::none;
  bool is_warning = false;  // no action is known, but it may indicate a defect
};

XidInfo decode_xid(int code, std::string_view message);

XidMeaning make_xid_meaning(const XidInfo& info);

}  // namespace cuwarden::gpu
