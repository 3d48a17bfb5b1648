// The tests depend on these line numbers.
namespace ns {
__device__ __forceinline__ void store_value(int* data, int i) {
  data[i] = 1;  // 4
}

template <class T>
__device__ __forceinline__ void store_scaled(T* data, int i) {
  store_value(data, i * 3);  // 9
}
}  // namespace ns

extern "C" __global__ void call_nested(int* data, int i) {
  ns::store_scaled(data, i);  // 14
}

extern "C" __global__ void call_direct(int* data, int i) {
  data[9] = i;
  ns::store_value(data, i + 1);  // 19
}

extern "C" __global__ void call_unloaded(int* data, int i) { ns::store_scaled(data + 1, i * i); }
