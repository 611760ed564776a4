// What the wrapper and the CPU kernels share; they are compiled apart.
//
// A kernel takes its result and then the tensors of each of its lists, a
// geometry for each, and integer options that start with the lengths of the
// lists. Sizes and strides are arguments, so a package compiles each kernel
// once, however often it calls it.
#ifndef INDUCTOR_CPU_KERNELS_DECLARED
#define INDUCTOR_CPU_KERNELS_DECLARED
#include <cstdint>
// A tensor as batches of lanes of matrices. A size of 1 has the stride 0.
struct OperandGeometry {
  // The caller or ATen made it; or else it is passed as its address.
  int64_t is_handle;
  // If not 0, the handle's own sizes are checked, and its strides used.
  int64_t given_rank;
  int64_t is_index; // it holds int64, not float32
  int64_t any_length; // its first size may differ from the one here
  // One that is -1 - i stands for dynamic[i].
  int64_t offset, sizes[4], strides[4];
};
using CpuKernel = void(
    void* const* tensors,
    const OperandGeometry* geometries,
    const int64_t* args,
    const int64_t* dynamic);
#endif
