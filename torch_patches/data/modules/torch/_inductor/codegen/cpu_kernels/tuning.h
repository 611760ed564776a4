// The measured figures of the CPU kernels. They decide how work is cut up,
// never what is computed. Which ops come here is decided by
// ../../small_op_tuning.py.
#ifndef INDUCTOR_CPU_KERNELS_TUNING
#define INDUCTOR_CPU_KERNELS_TUNING
#include <cstdint>
namespace {
namespace inductor_cpu {
// A call that needs more uses the heap.
constexpr int64_t MAX_STACK_OPERANDS = 64;
constexpr int64_t MAX_STACK_FLOATS = 4096;
// With so many jobs for each thread, one more or less hardly matters.
constexpr int64_t EVEN_JOBS_PER_THREAD = 4;

// tiles: as many sums as the registers can hold
constexpr int TILE_ROWS = 6, TILE_VECTORS_AVX512 = 4, TILE_VECTORS_AVX2 = 2;

constexpr int64_t MIN_PREFETCHED_DEPTH = 64; // shorter rows share cache lines

// blocks
constexpr int64_t BLOCK_NUMEL = 48 << 10; // under half of an L2 cache
constexpr int64_t MIN_BLOCK_COLS = 128, MAX_BLOCK_COLS = 256;
constexpr int64_t PACKED_ROWS = 8; // that are read side by side
constexpr int64_t TRANSPOSED_ROWS = 48; // whole tiles and whole cache lines
// Up to these, the right factor is read where it lies.
constexpr int64_t MAX_UNPACKED_ROWS = 32, MAX_UNPACKED_NUMEL = 1 << 16;
// Few rows stream a larger one, so many of its rows at a time.
constexpr int64_t MAX_STREAMED_ROWS = 6, STREAMED_DEPTH = 8;
// Up to these rows, packing waits for memory unless the block was prefetched.
constexpr int64_t MAX_PREFETCHING_ROWS = 96;
constexpr int64_t PREFETCHED_DEPTH = 96, PREFETCHED_COLS = 384;

// matmul
constexpr int64_t MAX_DOT_ROWS = 3; // more rows repay a transposition
constexpr int64_t MIN_DOT_DEPTH = 8;
// Transposing an element takes as long as so many multiplications of vectors.
constexpr int64_t TRANSPOSE_COST = 1;
constexpr int64_t MIN_ROWS_PER_TASK = 16, MIN_COLS_PER_TASK = 64;
// Reading a weight takes about as long as multiplying so many rows with it.
constexpr int64_t ROWS_PER_WEIGHT_READ = 8;
constexpr int64_t MATMUL_WORK_PER_THREAD = 1 << 19;
// Threads pay sooner on rows, which are in their caches already.
constexpr int64_t ROW_WORK_PER_THREAD = 1 << 16;

// attention
constexpr int64_t ATTENTION_WORK_PER_THREAD = 1 << 17;
constexpr int64_t MAX_KEYS_ACROSS_QUERIES = 64;
constexpr int64_t QUERIES_PER_TASK = 132, CAUSAL_QUERIES_PER_TASK = 66;

// convolution and pooling
constexpr int DEPTHWISE_CHANNELS = 4,
              GATHERED_CHANNELS = 4; // that share a mask
constexpr int64_t DEPTHWISE_READS = 256; // that are planned at once
constexpr int64_t WINDOWS_PER_JOB = 128;
// In multiplications of vectors: one in a tile of that width, a masked read,
// the planning of one, and a copy of up to a vector.
constexpr double LONE_VECTOR_COST = 1.5, READ_COST = 2, PLAN_COST = 40,
                 COPY_COST = 5;
constexpr int64_t CONVOLUTION_WORK_PER_THREAD = 1 << 17;
constexpr int64_t DEPTHWISE_WORK_PER_THREAD = 1 << 15;

// Winograd's convolution
constexpr int64_t WINOGRAD_FILTERS = 24; // that are turned at once
// Patches times channels in a job, which bounds the memory of a thread.
constexpr int64_t PIECES_PER_JOB = 1 << 15;
constexpr int64_t MIN_PATCHES_PER_JOB = 32, MAX_PATCHES_PER_JOB = 128;
// In multiplications of vectors: to turn one filter, and a vector of patches.
constexpr int64_t TURN_FILTER_COST = 6, TURN_RUN_COST = 80;

// lookup
constexpr int64_t BAGS_PER_TASK = 64;
constexpr int64_t LOOKUP_WORK_PER_THREAD = 1 << 15;
} // namespace inductor_cpu
} // namespace
#endif
