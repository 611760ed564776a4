// softmax(query @ key.T * scale + mask) @ value in float32, for each batch and
// head. A query that may see no key gives zeros.
//
// Tensors: the result, which aliases no other, then query, key, value and
// perhaps an additive mask, with any strides.
//
// Options: the lengths of the four lists, then causal and the bits of the
// scale.
#ifndef INDUCTOR_SMALL_ATTENTION
#define INDUCTOR_SMALL_ATTENTION
#include "matmul.h"
#include <vector>
namespace {
namespace inductor_small {
// Each column of `scores` is a query, so no sum runs across a vector.
INDUCTOR_APART static void softmax(
    const Matrix<float>& scores,
    const Matrix<float>& mask,
    float scale,
    int64_t causal_from) {
  const Vec lowest(-INFINITY), zero(0.f),
      queries = Vec::arange(float(causal_from), 1.f);
  Vec top = lowest, sum = zero;
  for (int64_t key = 0; key < scores.rows; key++) {
    Vec score = load(scores.at(key, 0), scores.cols) * Vec(scale);
    if (mask.data) {
      float dense[W];
      copy_strided(mask.at(0, key), mask.row_step, dense, 1, scores.cols);
      score = score + load(dense, scores.cols);
    }
    score = Vec::blendv(score, lowest, queries < Vec(float(key)));
    score.store(scores.at(key, 0));
    top = at::vec::maximum(top, score);
  }
  // As in ATen, a query that may see no key gives zeros.
  const Vec sees_none = top == lowest;
  top = Vec::blendv(top, zero, sees_none);
  for (int64_t key = 0; key < scores.rows; key++) {
    const Vec weight = (Vec::loadu(scores.at(key, 0)) - top).exp();
    weight.store(scores.at(key, 0));
    sum = sum + weight;
  }
  const Vec share = Vec::blendv(Vec(1.f) / sum, zero, sees_none);
  for (int64_t key = 0; key < scores.rows; key++) {
    (Vec::loadu(scores.at(key, 0)) * share).store(scores.at(key, 0));
  }
}

INDUCTOR_APART static void
attention_tasks(int64_t begin, int64_t end, void* context) {
  auto& call = *(Call*)context;
  const int64_t has_mask = call.args[3], is_causal = call.args[4];
  const float scale = c10::bit_cast<float>(int32_t(call.args[5]));
  // With the input checks off, a dynamic size may be beyond its declared range.
  const int64_t keys = call.operands[2].sizes[2];
  alignas(64) float usual[MAX_STACK_KEYS * W];
  std::vector<float> larger(keys > MAX_STACK_KEYS ? keys * W : 0);
  float* storage = keys > MAX_STACK_KEYS ? larger.data() : usual;
  for (int64_t head = begin; head < end; head++) {
    const auto out = call.head(0, head), q = call.head(1, head),
               k = call.head(2, head), v = call.head(3, head);
    const auto mask = has_mask ? call.head(4, head) : Matrix<float>{};
    for (int64_t row = 0; row < q.rows; row += W) {
      const int64_t rows = std::min(W, q.rows - row);
      const Matrix<float> scores{storage, k.rows, rows, W, 1};
      multiply(k, part(q, row, rows, 0, q.cols).t(), {scores, {}, false});
      softmax(
          scores,
          part(mask, row, rows, 0, k.rows),
          scale,
          is_causal ? row : k.rows);
      multiply(scores.t(), v, {part(out, row, rows, 0, out.cols), {}, false});
    }
  }
}
} // namespace inductor_small
} // namespace

extern "C" void inductor_small_attention(
    void* const* tensors,
    const SmallGeometry* geometries,
    const int64_t* args) {
  using namespace inductor_small;
  const auto [batch, heads, queries, width] = geometries[0].sizes;
  const int64_t work = (W + queries) * (W + width) * geometries[2].sizes[2];
  Call(tensors, geometries, args, 4)
      .run(
          attention_tasks,
          batch * heads,
          1 + ATTENTION_WORK_PER_THREAD / (work + 1));
}
#endif
