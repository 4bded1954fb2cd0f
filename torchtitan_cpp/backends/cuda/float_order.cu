// NCCL's float maximum drops NaN, so maxima are taken over integers that order as the floats do, with NaN
// above everything. Converts float32 bits to such integers, or back.
extern "C" __global__ void convert_float_order(const int* from, int* to, long long count, long long back) {
  constexpr int kMagnitude = 0x7fffffff;
  constexpr int kInfinity = 0x7f800000;
  const long long stride = static_cast<long long>(gridDim.x) * blockDim.x;
  for (long long i = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += stride) {
    int bits = from[i];
    if (back == 0 && (bits & kMagnitude) > kInfinity) bits = kMagnitude;
    to[i] = bits < 0 ? bits ^ kMagnitude : bits;
  }
}
