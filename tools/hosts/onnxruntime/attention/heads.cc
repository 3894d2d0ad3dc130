#include "tools/hosts/onnxruntime/attention/heads.h"

#include <stdexcept>
#include <string>

namespace qfuse::ort {
namespace {

constexpr std::array<std::int64_t, 4> kHeadsAndTokensSwapped{0, 2, 1, 3};

}  // namespace

HeadsView heads_view(const Strided& heads) {
  static constexpr float kOne = 1;
  HeadsView result{heads.elements<void>(),
                   heads.type,
                   {heads.shape[0], heads.shape[1] / heads.group, heads.shape[2], heads.shape[3]},
                   std::array{heads.strides[0], heads.strides[1], heads.strides[2]}};
  if (heads.is_scaled && heads.type != DataType::kFloat32) {
    result.scales = {.data = const_cast<float*>(&kOne),
                     .strides = std::array<std::int64_t, 4>{},
                     .zero_point = heads.zero_point};
  }
  return result;
}

Strided split_heads(const char* name, const Strided& tokens, std::int64_t heads) {
  if (tokens.rank() == 4) return tokens;
  if (tokens.rank() != 3 || heads < 1 || tokens.shape[2] % heads != 0) {
    throw std::invalid_argument(std::string(name) + " has shape " + to_string(tokens.shape) +
                                ", expected [batch, tokens, " + std::to_string(heads) +
                                " heads * depth]");
  }
  Strided result = tokens;
  result.shape = spliced(tokens.shape, 2, 1, {heads, tokens.shape[2] / heads});
  result.strides = spliced(tokens.strides, 2, 1, {result.shape[3], 1});
  return result.permuted(kHeadsAndTokensSwapped);
}

void check_shape(const char* name, const Strided& tensor, const Shape& expected) {
  if (tensor.shape == expected) return;
  throw std::invalid_argument(std::string(name) + " has shape " + to_string(tensor.shape) +
                              ", expected " + to_string(expected));
}

void join_cache(const std::optional<Strided>& past, const Strided& fresh, const Strided& present) {
  const std::int64_t kept = present.shape[2] - fresh.shape[2];
  if (past) {
    check_shape("the past", *past, spliced(present.shape, 2, 1, {kept}));
    copy_values(*past, present.sliced(2, 0, kept));
  }
  copy_values(fresh, present.sliced(2, kept, fresh.shape[2]));
}

ConstHeadsView mask_view(Workspace& workspace, const Strided& mask, const Strided& queries,
                         std::int64_t keys) {
  const Shape whole = spliced(queries.shape, 3, 1, {keys});
  for (int back = 1; back <= mask.rank(); ++back) {
    if (back > 4 || (mask.size(-back) != 1 && mask.size(-back) != whole[4 - back]))
      check_shape("the mask or bias", mask, whole);
  }
  return heads_view(workspace.in_rows(mask.broadcast(whole)));
}

void write_attention(Frame& frame, ValueId output, bool joins_heads, const Strided& queries,
                     const Strided& keys, const Strided& values, const AttentionOptions& options) {
  const Shape& shape = queries.shape;
  const std::int64_t depth = values.shape[3];
  const Strided result = Strided::of(frame.write(
      output, queries.type,
      joins_heads ? Shape{shape[0], shape[2], shape[1] * depth} : spliced(shape, 3, 1, {depth})));
  if (result.shape.elements() == 0) return;
  attention(Call::current()->context, heads_view(queries), heads_view(keys), heads_view(values),
            heads_view(split_heads("the output", result, shape[1])), options);
}

}  // namespace qfuse::ort
