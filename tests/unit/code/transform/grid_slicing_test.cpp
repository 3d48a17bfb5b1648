#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <format>

#include "code/container/cubin.h"
#include "code/transform/grid_slicing.h"
#include "unit/code/cuda_tools.h"

namespace cuwarden::code::ptx {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::UnorderedElementsAre;

SlicedKernel make_sliced_kernel(std::string_view module, std::string_view kernel) {
  return slice_kernel(parse_declarations(module), kernel).value();
}
std::optional<SliceError> find_slice_error(std::string_view module, std::string_view kernel) {
  const auto result = slice_kernel(parse_declarations(module), kernel);
  return result ? std::nullopt : std::optional(result.error());
}

std::string make_ptx_module(std::string_view declarations, std::string_view code) {
  return std::format(".version 9.0\n.target sm_90\n.address_size 64\n{}\n.entry k {{\n.reg .b32 %r;\n{}\nret;\n}}\n",
                     declarations, code);
}

std::vector<Parameter> list_kernel_parameters(const std::string& bytes, std::string_view kernel) {
  const auto cubin = Cubin::parse_image(to_bytes(bytes));
  const auto functions = cubin ? cubin->list_functions() : std::vector<Function>{};
  const auto found = std::ranges::find(functions, kernel, &Function::name);
  return found == functions.end() ? std::vector<Parameter>{} : cubin->list_parameters(*found);
}

class Sliceable : public ::testing::TestWithParam<const char*> {};

TEST_P(Sliceable, AssemblesWithOneMoreParameterAndReadsTheGridOnlyThroughIt) {
  static const std::string original = assemble_ptx(get_kernels_ptx(), 90);
  const SlicedKernel copy = make_sliced_kernel(get_kernels_ptx(), GetParam());
  auto found = list_kernel_parameters(assemble_ptx(copy.module, 90), GetParam());
  ASSERT_FALSE(found.empty());
  EXPECT_EQ(found.back().size, sizeof(SliceParameter));
  found.pop_back();
  EXPECT_EQ(found.size(), copy.parameter_count);
  EXPECT_EQ(found, list_kernel_parameters(original, GetParam()));

  const auto token_list = split_tokens(copy.module);
  EXPECT_EQ(std::ranges::count_if(token_list, [](Token token) { return token.starts_with("%ctaid"); }), 3);
  EXPECT_THAT(copy.module, Not(HasSubstr("%nctaid")));
  EXPECT_EQ(std::ranges::count(token_list, ".entry"), 1);
}

INSTANTIATE_TEST_SUITE_P(Kernels, Sliceable,
                         ::testing::Values("axpy", "exit_twice", "exit_before_bar", "use_no_parameters", "print_value",
                                           "compact_indices", "retry_cas", "sum_in_last_block"));

TEST(Slice, ListsOnlyReferencedVariables) {
  EXPECT_THAT(make_sliced_kernel(get_kernels_ptx(), "axpy").globals, ElementsAre());
  EXPECT_THAT(make_sliced_kernel(get_kernels_ptx(), "exit_twice").constants, ElementsAre("weights"));
  const SlicedKernel copy = make_sliced_kernel(get_kernels_ptx(), "use_no_parameters");
  EXPECT_THAT(copy.globals, UnorderedElementsAre("counter", "counter_pointer", "managed"));
  EXPECT_THAT(split_tokens(copy.module), Not(::testing::Contains(".global")));
}

TEST(Slice, KeepsTheHardwareBlockIndexOnlyWhereAnAssertionCanPrintIt) {
  EXPECT_TRUE(make_sliced_kernel(get_kernels_ptx(), "print_value").keeps_block_indices);
  EXPECT_FALSE(make_sliced_kernel(get_kernels_ptx(), "axpy").keeps_block_indices);
}

TEST(Slice, SupportsDebugBuilds) {
  const SlicedKernel copy = make_sliced_kernel(read_file(BUILT "/debug.ptx"), "exit_twice");
  EXPECT_TRUE(copy.is_debug_build);
  EXPECT_EQ(list_kernel_parameters(assemble_ptx(copy.module, 90), "exit_twice").size(), 2);
}

TEST(Slice, RejectsKernelsWithSpinWaits) {
  for (const char* kernel : {"poll_flag", "poll_in_callee", "poll_for_block", "wait_for_turn"}) {
    EXPECT_EQ(find_slice_error(get_kernels_ptx(), kernel), SliceError::spin_wait) << kernel;
  }
}

TEST(Slice, RejectsUnsupportedFeatures) {
  EXPECT_EQ(find_slice_error(get_kernels_ptx(), "synchronize_grid"), SliceError::cooperative);
  EXPECT_EQ(find_slice_error(get_kernels_ptx(), "call_function_pointer"), SliceError::function_pointers);
  EXPECT_EQ(find_slice_error(get_kernels_ptx(), "counter"), SliceError::kernel_not_found);
  EXPECT_EQ(find_slice_error(make_ptx_module("", "mov.u32 %r, %clusterid.x;"), "k"), SliceError::clusters);
  EXPECT_EQ(find_slice_error(make_ptx_module("", "mov.u32 %r, %gridid;"), "k"), SliceError::unsupported);
  EXPECT_EQ(find_slice_error(make_ptx_module("", "mov.v4.u32 {a, b, c, d}, %ctaid;"), "k"), SliceError::unsupported);
  EXPECT_EQ(find_slice_error(make_ptx_module("", ".global .u32 hidden;"), "k"), SliceError::unsupported);
  EXPECT_EQ(find_slice_error(make_ptx_module(".const .u32 a, b;", "ld.const.u32 %r, [a];"), "k"),
            SliceError::unsupported);
  EXPECT_EQ(find_slice_error(make_ptx_module(".global .texref t;", "txq.width.b32 %r, [t];"), "k"),
            SliceError::unsupported);
  EXPECT_EQ(find_slice_error(make_ptx_module(".extern .func elsewhere();", "call elsewhere;"), "k"),
            SliceError::unsupported);
}

TEST(Slice, ParsesHandWrittenPtx) {
  std::string module = make_ptx_module(
      "/* .entry k { */ .global.u32 g; // }\n.func f { .reg.b32 x; mov.u32 x,%nctaid.y;st.global.u32[g],x; ret; }",
      "again:call f;");
  for (size_t offset = 0; (offset = module.find('\n', offset)) != std::string::npos; offset += 2)
    module.insert(offset, "\r");
  const SlicedKernel copy = make_sliced_kernel(module, "k");
  EXPECT_THAT(copy.globals, ElementsAre("g"));
  EXPECT_EQ(list_kernel_parameters(assemble_ptx(copy.module, 90), "k").size(), 1);
}

RC_GTEST_PROP(Slice, ReturnsSameKernelOrErrorForTruncatedModule, ()) {
  static const std::string original = make_sliced_kernel(get_kernels_ptx(), "axpy").module;
  const std::string truncated = get_kernels_ptx().substr(0, *rc::gen::inRange<size_t>(0, get_kernels_ptx().size()));
  const auto result = slice_kernel(parse_declarations(truncated), "axpy");
  if (result) {
    RC_ASSERT(result->module.starts_with(original.substr(0, original.find(".file"))));
  }
}

}  // namespace
}  // namespace cuwarden::code::ptx
