#include "gpu/xid/xid_table.h"

#include <gtest/gtest.h>

namespace cuwarden::gpu {
namespace {

void expect_action(Action action, std::initializer_list<int> codes) {
  for (const int code : codes) {
    EXPECT_TRUE(get_xid_meaning(code).known) << code;
    EXPECT_EQ(get_xid_meaning(code).action, action) << code;
  }
}

TEST(XidTable, HasAnActionForEachCommonCode) {
  expect_action(Action::none, {38, 43, 44, 45, 63, 92, 121, 137});
  expect_action(Action::restart_program, {8, 13, 31, 32, 68, 69, 94});
  expect_action(Action::reset_gpu, {46, 48, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158});
  expect_action(Action::reboot, {79});
  expect_action(Action::restart_program, {11, 25, 60, 82, 86, 99, 105, 139});
  expect_action(Action::reset_gpu, {159, 167, 169, 173, 175, 179});
  expect_action(Action::reboot, {151});
  EXPECT_FALSE(get_xid_meaning(999).known);
}

TEST(XidTable, DecodesNvLinkRegistersAndRecoveryActions) {
  struct Case {
    int code;
    std::string message;
    Action expected_action;
    bool expects_warning;
  };
  const std::string link_error = "NVLink: fatal error detected on link 2";
  for (const auto& [code, message, expected_action, expects_warning] :
       std::vector<Case>{{74, link_error + "(0x40800001, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0)", Action::none, false},
                         {74, link_error + "(0x100002, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0)", Action::none, true},
                         {74, link_error + "(0x11, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0)", Action::reset_gpu, false},
                         {74, link_error + "(0x1, 0x0, 0x0, 0x40000, 0x0, 0x0, 0x0)", Action::reset_gpu, false},
                         {74, link_error + "(0x1, 0x0, 0x", Action::reset_gpu, false},
                         {74, "", Action::none, true},
                         {149, "NETIR_LINK_EVT Fatal XC0 i0 Link 00 (0x026001c6 0x00000000)", Action::none, true},
                         {149, "NETIR_LINK_EVT Fatal XC0 i0 Link 00 (0x02800011 0x00000000)", Action::none, true},
                         {149, "NETIR_LINK_EVT Fatal XC0 i0 Link 00 (0x025001c6 0x00000000)", Action::reset_gpu, false},
                         {149, "", Action::none, true},
                         {154, "changed from 0x0 (None) to 0x5", Action::restart_program, false},
                         {154, "changed from 0x0 (None) to 0x6", Action::reset_gpu, false},
                         {154, "changed from 0x0 (None) to 0x7", Action::reboot, false},
                         {154, "changed from 0x0 (None) to 0x8", Action::none, true},
                         {154, "", Action::none, true},
                         {63, "", Action::none, false},
                         {999, "", Action::none, true}}) {
    const XidEvent event{.code = code, .meaning = get_xid_meaning(code, message), .message = message};
    EXPECT_EQ(event.meaning.action, expected_action) << code << ' ' << message;
    EXPECT_EQ(is_warning(event), expects_warning) << code << ' ' << message;
  }
}

}  // namespace
}  // namespace cuwarden::gpu
