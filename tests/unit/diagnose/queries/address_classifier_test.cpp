#include "diagnose/queries/address_classifier.h"

#include "unit/diagnose/incident_builder.h"

namespace cuwarden::diagnose {
namespace {

class ClassifyAddress : public IncidentBuilder {
 protected:
  static constexpr const char* kCopy = "_Z4copyPKfPf";
  static constexpr uint64_t kSize = 256 << 10;
  static constexpr uint64_t kInput = 0x7f0000200000;
  static constexpr uint64_t kOutput = kInput + kSize;

  ClassifyAddress() {
    allocate_buffer(kInput, kSize, 70);
    allocate_buffer(kOutput, kSize, 71);
  }

  AddressClassification classify_copy_address(std::optional<uint64_t> address,
                                              const std::vector<uint64_t>& argument_values = {kInput, kOutput}) {
    const ProcessContext process_context{incident, get_process()};
    const CandidateLaunch candidate{&launch_kernel(kCopy, argument_values)};
    site.address.reset();
    if (address) site.address = {*address};
    return classify_address(process_context, site, build_launch_info(process_context, {candidate}).arguments,
                            candidate.get_launch_times());
  }

  FaultSite site{.fault = FaultClass::illegal_address, .access = code::AccessType::read, .width = 4};
};

TEST_F(ClassifyAddress, SelectsNoBufferWhenFarFromTwoAdjacentOnes) {
  const AddressClassification classification = classify_copy_address(kInput + (uint64_t{64} << 30));
  EXPECT_EQ(classification.kind, Kind::out_of_bounds);
  EXPECT_FALSE(classification.buffer);
  site.neighbor_address = kInput + 8;
  EXPECT_EQ(classify_copy_address(kInput + (uint64_t{64} << 30)).buffer->argument, 1);
}

TEST_F(ClassifyAddress, SelectsBufferByBaseParameter) {
  site.base_parameter = 0;
  const AddressClassification classification = classify_copy_address(kInput + (uint64_t{64} << 30));
  EXPECT_EQ(classification.buffer->argument, 1);
  EXPECT_FALSE(classification.inferred || classification.buffer_inferred);
  EXPECT_EQ(classify_copy_address(std::nullopt, {0, kOutput}).kind, Kind::null_pointer);
}

TEST_F(ClassifyAddress, DetectsUnsignedIndexUnderflow) {
  site.base_parameter = 0;
  EXPECT_THAT(classify_copy_address(kInput + 4 * uint64_t{0U - 4096}).remark, HasSubstr("below zero, to -4,096"));
  EXPECT_EQ(classify_copy_address(kInput + (uint64_t{4} << 32)).remark, "");
}

TEST_F(ClassifyAddress, ExcludesConstPointersForWrite) {
  site.access = code::AccessType::write;
  EXPECT_EQ(classify_copy_address(kInput - 8).buffer->argument, 2);
}

TEST_F(ClassifyAddress, GivesNegativeOffsetBeforeBufferStart) {
  const AddressClassification classification = classify_copy_address(kInput - 4);
  EXPECT_EQ(classification.buffer->offset, -4);
  EXPECT_EQ(classification.location_text, "4 bytes before the start of argument 1 (256 KiB)");
}

TEST_F(ClassifyAddress, DetectsNullPointer) {
  EXPECT_EQ(classify_copy_address(0x10).kind, Kind::null_pointer);
  EXPECT_EQ(classify_copy_address(40 * kMiB, {0, kOutput}).remark, "Argument 1 is a null pointer.");
  EXPECT_EQ(classify_copy_address(0xdeadbeef00).kind, Kind::illegal_address);
}

TEST_F(ClassifyAddress, IgnoresOptionalNullArgumentWhenAddressIsUnknown) {
  EXPECT_EQ(classify_copy_address(std::nullopt, {0, kOutput}).kind, Kind::illegal_address);
}

TEST_F(ClassifyAddress, DetectsHostPointer) {
  const AddressClassification heap = classify_copy_address(0x55d0c0de0040, {0x55d0c0de0000, kOutput});
  EXPECT_EQ(heap.kind, Kind::host_pointer);
  EXPECT_FALSE(heap.inferred);
  const AddressClassification mapped = classify_copy_address(0x7f4400000010, {0x7f4400000010, kOutput});
  EXPECT_EQ(mapped.kind, Kind::host_pointer);
  EXPECT_TRUE(mapped.inferred);
  EXPECT_NE(classify_copy_address(0x7f5500001000, {0x7f5500001000, kOutput}).kind, Kind::host_pointer);
  get_process().host_memory = {{0x7f5500000000, 0x7f5500100000}};
  EXPECT_EQ(classify_copy_address(0x7f5500001000, {0x7f5500001000, kOutput}).kind, Kind::host_pointer);
  EXPECT_EQ(classify_copy_address(0x123456789ab0, {0x123456789ab0, kOutput}).kind, Kind::illegal_address);
}

TEST_F(ClassifyAddress, DetectsUseAfterFree) {
  free_buffer(kInput);
  const AddressClassification classification = classify_copy_address(kInput + 64);
  EXPECT_EQ(classification.kind, Kind::use_after_free);
  EXPECT_FALSE(classification.inferred);
  EXPECT_EQ(classification.buffer->freed_at.at(0).line, 75);
}

TEST_F(ClassifyAddress, ClassifiesOverrunIntoFreedMemoryAsOutOfBounds) {
  free_buffer(allocate_buffer(kOutput + kSize, 4096).address);
  EXPECT_EQ(classify_copy_address(kOutput + kSize).kind, Kind::out_of_bounds);
}

TEST_F(ClassifyAddress, DetectsMemoryOfAnotherGpu) {
  get_process().live.front().context = 2;
  EXPECT_THAT(classify_copy_address(kInput).remark, HasSubstr("0000:5e:00"));
}

TEST_F(ClassifyAddress, SelectsBaseBufferOfWrappedIndex) {
  site.wrapped_index = {kOutput, INT32_MIN, 4};
  const AddressClassification classification = classify_copy_address(kOutput - (uint64_t{8} << 30));
  EXPECT_EQ(classification.buffer->argument, 2);
  EXPECT_THAT(classification.remark, HasSubstr("32 bits"));
}

TEST_F(ClassifyAddress, LabelsPoolAllocationAsSlab) {
  constexpr uint64_t kSlab = 0x7e0000000000;
  const trace::Id allocation_stack = add_stack(
      {make_native_frame("", 0, "/v/site-packages/torch/lib/libc10_cuda.so"), make_python_frame("f", "/u/t.py", 3)});
  allocate_buffer(kSlab, 2 * kMiB).allocated_stack = allocation_stack;
  EXPECT_EQ(classify_copy_address(kSlab + 2 * kMiB, {kSlab + 512, kOutput}).location_text,
            "just past the end of the PyTorch slab of 2 MiB that argument 1 points into");
}

}  // namespace
}  // namespace cuwarden::diagnose
