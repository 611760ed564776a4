// The measured figures of the small kernels. They decide how work is cut up,
// never what is computed. Which ops come here is decided by
// ../../small_op_tuning.py.
#ifndef INDUCTOR_SMALL_KERNELS_TUNING
#define INDUCTOR_SMALL_KERNELS_TUNING
#include <cstdint>
namespace {
namespace inductor_small {
// A call with more operands, or an attention with more keys, uses the heap.
constexpr int64_t MAX_STACK_OPERANDS = 64;
constexpr int64_t MAX_STACK_KEYS = 64;

// matmul
constexpr int64_t PANEL_NUMEL = 4096; // half of an L1 cache
// As many sums as the registers can hold.
constexpr int TILE_ROWS_AVX512 = 8, TILE_ROWS_AVX2 = 6;
constexpr int64_t MIN_TILE_ROWS = 3; // fewer are taken one by one
constexpr int64_t MAX_UNPACKED_ROWS = 32; // more rows repay packing a panel
constexpr int64_t MAX_DOT_ROWS = 3; // more rows repay transposing a panel
constexpr int64_t MIN_DOT_DEPTH = 8;
constexpr int64_t MIN_ROWS_PER_TASK = 16, MAX_ROWS_PER_TASK = 256;
constexpr int64_t COLS_PER_TASK = 64;
// Reading a weight takes about as long as multiplying so many rows with it.
constexpr int64_t ROWS_PER_WEIGHT_READ = 8;
constexpr int64_t MATMUL_WORK_PER_THREAD = 1 << 19;
// Threads pay sooner on rows, which are in their caches already.
constexpr int64_t ROW_WORK_PER_THREAD = 1 << 16;

// attention
constexpr int64_t ATTENTION_WORK_PER_THREAD = 1 << 17;

// lookup
constexpr int64_t BAGS_PER_TASK = 64;
constexpr int64_t LOOKUP_WORK_PER_THREAD = 1 << 15;
} // namespace inductor_small
} // namespace
#endif
