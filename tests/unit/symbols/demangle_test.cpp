#include "symbols/demangle.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

namespace cuwarden::symbols {
namespace {

TEST(Demangle, ExtractsQualifiedAndUnqualifiedNames) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"triton_poi_fused_add_0", "triton_poi_fused_add_0", "triton_poi_fused_add_0"},
      {"_Z8store_atPfxi", "store_at", "store_at"},
      {"_ZN2ns4blurIfLi3EEEvPT_i", "ns::blur<float, 3>", "blur"},
      {"_ZN2at6native47_GLOBAL__N__b5ab09a4_14_Indexing_cu_89862edb_196gatherEPi", "at::native::gather", "gather"},
      {"__nv_static_23__b5ab09a4_5_st_cu__Z1fv__Z2stPi", "st", "st"},
      {"$_Z4overPi$_Z3reciPVi", "rec", "rec"},
      {"_ZN36_INTERNAL_feb933ea_6_inl_cu_aea282379atomicAddEPff", "atomicAdd", "atomicAdd"},
      {"_Z5applyIZ4mainEUliE_EvT_", "apply<main::{lambda(int)#1}>", "apply"},
      {"_Z4eachIZNK1A1fEvEUlvE_EvT_", "each<A::f() const::{lambda()#1}>", "each"},
      {"_ZZNK1A1fEvENKUlvE_clEv", "A::f() const::{lambda()#1}::operator()", "operator()"},
      {"_ZN1AltERKS_", "A::operator<", "operator<"},
      {"_ZN1AcvbEv", "A::operator bool", "operator bool"},
      {"_Z4nameB5cxx11v.cold", "name[abi:cxx11]", "name"},
      {"_ZN7cutlass6KernelIN" + std::string(3000, '1'), "cutlass::Kernel<...>", "Kernel"},
      {"Java_org_demo_Blur_run_1once", "org.demo.Blur.run_once", "org.demo.Blur.run_once"},
      {"Java_Outer_00024Inner_step__I_3F", "Outer$Inner.step", "Outer$Inner.step"},
      {"_Z", "_Z", "_Z"},
  };
  for (const auto& [symbol, function, unqualified] : cases) {
    EXPECT_EQ(get_function_name(symbol), function);
    EXPECT_EQ(get_unqualified_name(symbol), unqualified);
  }
  EXPECT_EQ(demangle_symbol("_Z8store_atPfxi"), "store_at(float*, long long, int)");
}

RC_GTEST_PROP(Demangle, AcceptsArbitraryText, (const std::string& text)) {
  for (const std::string prefix : {"_Z", "_ZN9operator", "Java_", "$", "__nv_static_"}) {
    RC_ASSERT(get_unqualified_name(prefix + text).size() <= get_function_name(prefix + text).size());
  }
}

}  // namespace
}  // namespace cuwarden::symbols
