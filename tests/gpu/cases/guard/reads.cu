// Reads just outside a buffer. Small buffers share a page, so natively these access an adjacent buffer.
// every case: kernel=load_at access=read block=6 thread=9 width=4
#include "kernels.cuh"

template <typename Element = float>
static void read_outside(size_t count, long long index) {
  Element* out = get_output<Element>();
  Element* in = NEW(Element, count);  // @allocated
  allocate_zeros();
  print_expected_fault_at(in, count, index);
  load_at<<<8, 128>>>(in, out, index);  // @launched
  wait_for_device();
}

// expect out-of-bounds
CASE(read_one_past) { read_outside(kCount, kCount); }

// expect out-of-bounds options=--guard=front
CASE(read_one_before) { read_outside(kCount, -1); }

// expect out-of-bounds options=--guard-align=4
CASE(read_into_slack) { read_outside(1001, 1001); }

// expect out-of-bounds
CASE(read_from_neighbour) { read_outside(kCount, kCount + 512); }

// expect out-of-bounds
CASE(read_past_after_many_buffers) {
  for (int index = 0; index < 3000; ++index) NEW(char, 4096);
  read_outside(1024, 1024);
}

// expect out-of-bounds width=16
CASE(vector_read_past) { read_outside<float4>(4096, 4096); }
