// A temporary on the stack, with what the wrapper asks of a tensor that only
// generated kernels use. It owns nothing, and a view of it is an offset alone,
// since those kernels know their sizes and strides. stack_temporaries.py writes
// this file into the wrapper, and declares the bytes.
#ifndef INDUCTOR_STACK_BUFFER
#define INDUCTOR_STACK_BUFFER
#include <cstdint>

struct StackBuffer {
  char* data;
  int64_t item_size;
  void* data_ptr() const {
    return data;
  }
  void reset() {}
};

inline StackBuffer reinterpret_tensor_wrapper(
    StackBuffer buffer,
    int64_t,
    const int64_t*,
    const int64_t*,
    int64_t offset) {
  return {buffer.data + offset * buffer.item_size, buffer.item_size};
}

inline StackBuffer wrap_with_raii_handle_if_needed(StackBuffer buffer) {
  return buffer;
}
#endif
