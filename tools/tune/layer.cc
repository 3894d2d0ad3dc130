#include "tools/tune/layer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <vector>

#include "qfuse/limits.h"
#include "tools/profile/text.h"

namespace qfuse::tune {
namespace {

using profile::split;

/// The `name=value` words of a key. It remembers whether all that was asked of it was there.
class Fields {
 public:
  explicit Fields(std::string_view key) {
    for (const std::string_view word : split(key, ' ')) {
      const std::size_t equals = word.find('=');
      if (equals != std::string_view::npos)
        values_[word.substr(0, equals)] = word.substr(equals + 1);
    }
  }

  [[nodiscard]] bool has(std::string_view name) const { return values_.contains(name); }
  [[nodiscard]] std::string_view text(std::string_view name, std::string_view absent = "") const {
    return has(name) ? values_.at(name) : absent;
  }

  template <std::size_t kCount>
  std::array<std::int64_t, kCount> numbers(std::string_view name, char separator,
                                           std::int64_t least, std::string_view absent = "") {
    // The product of two of these fits int64.
    constexpr std::int64_t kLargest = std::int64_t{1} << 30;
    const std::vector<std::string_view> parts = split(text(name, absent), separator);
    std::array<std::int64_t, kCount> result{};
    for (std::size_t i = 0; i < kCount; ++i) {
      const std::int64_t value =
          parts.size() == kCount ? profile::parse_count(parts[i]).value_or(-1) : -1;
      require(value >= least && value <= kLargest);
      result.at(i) = std::clamp(value, least, kLargest);
    }
    return result;
  }

  std::int64_t size(std::string_view name, std::string_view absent = "") {
    return numbers<1>(name, ',', 1, absent)[0];
  }
  std::int64_t stride(std::string_view name) { return numbers<1>(name, ',', 0, "0")[0]; }

  DataType type(std::string_view name) {
    using enum DataType;
    for (const DataType type : {kUInt8, kInt8, kInt32, kFloat32, kBFloat16, kFloat16}) {
      if (text(name) == to_string(type)) return type;
    }
    require(false);
    return kUInt8;
  }

  Activation activation() {
    std::string_view name = text("activation");
    if (name.empty()) return Activation::none();
    if (name == "relu") return Activation::relu();
    if (name == "gelu") return Activation::gelu();
    if (name == "hard_swish") return Activation::hard_swish();
    if (name == "silu") return Activation::silu();
    if (name == "gelu_tanh") return Activation::gelu_tanh();
    Activation clip;
    const std::vector<std::string_view> bounds = split(name, ',');
    const auto read = [](std::string_view number, float& bound) {
      const auto [stop, error] =
          std::from_chars(number.data(), number.data() + number.size(), bound);
      return error == std::errc() && stop == number.data() + number.size();
    };
    require(bounds.size() == 2 && name.starts_with("clip(") && name.ends_with(')') &&
            read(bounds[0].substr(5), clip.low) &&
            read(bounds[1].substr(0, bounds[1].size() - 1), clip.high));
    return clip;
  }

  void require(bool holds) { valid_ = valid_ && holds; }
  [[nodiscard]] bool valid() const { return valid_; }

 private:
  std::map<std::string_view, std::string_view> values_;
  bool valid_ = true;
};

void read_convolution(Fields& fields, Layer& layer) {
  const auto window = fields.numbers<2>("kernel", 'x', 1);
  const auto strides = fields.numbers<2>("strides", 'x', 1);
  const auto dilations = fields.numbers<2>("dilations", 'x', 1, "1x1");
  const auto padding = fields.numbers<4>("padding", ',', 0);
  const std::int64_t groups = fields.size("groups");
  Shape& input =
      layer.input.shape = {fields.size("N"), fields.size("H"), fields.size("W"), fields.size("C")};
  const auto outputs = [&](int axis) {
    const std::int64_t travel = input[1 + axis] + padding.at(2 * axis) + padding.at(2 * axis + 1) -
                                (window.at(axis) - 1) * dilations.at(axis) - 1;
    fields.require(travel >= 0);
    return travel / strides.at(axis) + 1;
  };
  fields.require(input[3] % groups == 0);
  layer.weights = {window[0], window[1], input[3] / groups, fields.size("OC")};
  layer.output.shape = {input[0], outputs(0), outputs(1), layer.weights[3]};
  layer.size = static_cast<double>(input[0] * input[1]) * static_cast<double>(input[2]);
  layer.convolution.strides = {strides[0], strides[1]};
  layer.convolution.dilations = {dilations[0], dilations[1]};
  layer.convolution.padding = {padding[0], padding[1], padding[2], padding[3]};
  layer.convolution.groups = groups;
}

void read_matmul(Fields& fields, Layer& layer) {
  const std::int64_t batch = fields.size("B", "1");
  const std::int64_t rows = fields.size("M");
  const std::int64_t depth = fields.size("K");
  const std::int64_t columns = fields.size("N");
  MatMulOptions& options = layer.matmul;
  options.transpose_input = fields.has("src_order");
  options.varying_rows = fields.has("rows");
  options.transpose_weights = fields.has("weights_order");
  layer.input.shape =
      options.transpose_input ? Shape{batch, depth, rows} : Shape{batch, rows, depth};
  layer.weights =
      options.transpose_weights ? Shape{batch, columns, depth} : Shape{batch, depth, columns};
  if (layer.kind == Layer::Kind::kMatMul) layer.weights = {layer.weights[1], layer.weights[2]};
  layer.output.shape = {batch, rows, columns};
  layer.input.row_stride = fields.stride("src_stride");
  layer.output.row_stride = fields.stride("dst_stride");
  layer.size = static_cast<double>(batch * rows);
  const std::string_view scales = fields.text("src_scales");
  options.input_granularity = scales == "per_block" ? Granularity::kPerBlock
                              : scales == "per_row" ? Granularity::kPerRow
                                                    : Granularity::kPerTensor;
  layer.gated = fields.has("gated");
  // Blocks without scales are weights per channel, for input per block.
  if (fields.text("block_scales", "none") == "none") {
    layer.weight_zero_points = fields.text("block_zero_points", "none") != "none";
    return;
  }
  BlockWeights& blocks = layer.blocks.emplace(BlockWeights{.depth = depth, .columns = columns});
  blocks.bits = static_cast<int>(fields.size("weight_bits"));
  blocks.block_size = static_cast<int>(fields.size("block"));
  fields.require(blocks.bits <= 8 && blocks.block_size <= 256);
  blocks.scales.type = fields.type("block_scales");
  if (fields.text("block_zero_points") != "none")
    blocks.zero_points = {.type = fields.type("block_zero_points")};
}

// Whatever may differ between the calls of one op is left out, since they share its weights.
std::string identity_of(const Layer& layer, const Fields& fields) {
  std::string identity = std::to_string(static_cast<int>(layer.kind));
  for (const char* name : {"K", "C", "OC", "groups", "kernel", "strides", "dilations", "activation",
                           "zero_points", "pairs", "bits", "weight_bits", "block", "gated"}) {
    identity.append(" ").append(fields.text(name));
  }
  if (layer.kind != Layer::Kind::kConvolution) identity.append(" ").append(fields.text("N"));
  return identity;
}

double elements(const Shape& shape, std::int64_t row_stride = 0) {
  auto product = static_cast<double>(std::max(shape[shape.rank() - 1], row_stride));
  for (int axis = 0; axis + 1 < shape.rank(); ++axis) product *= static_cast<double>(shape[axis]);
  return product;
}

}  // namespace

double Layer::multiply_adds() const {
  const double columns = static_cast<double>(output.shape[output.shape.rank() - 1]);
  const double matrices = kind == Kind::kOneCallMatMul ? static_cast<double>(weights[0]) : 1;
  return elements(output.shape) * elements(weights) / columns / matrices * (gated ? 2 : 1);
}

double Layer::bytes() const {
  const auto of = [](const TensorSpec& spec) {
    return elements(spec.shape, spec.row_stride) * static_cast<double>(size_of(spec.type));
  };
  return of(input) + elements(weights) + of(output) + (residual ? of(*residual) : 0);
}

bool is_product(std::string_view key) {
  return key.starts_with("convolution N=") || key.starts_with("matmul M=") ||
         key.starts_with("one_call_matmul B=");
}

std::optional<Layer> parse_layer(std::string_view key) {
  if (!is_product(key)) return std::nullopt;
  Fields fields(key);
  Layer layer;
  if (key.starts_with("convolution")) layer.kind = Layer::Kind::kConvolution;
  if (key.starts_with("one_call")) layer.kind = Layer::Kind::kOneCallMatMul;
  (layer.kind == Layer::Kind::kConvolution ? read_convolution : read_matmul)(fields, layer);
  layer.identity = identity_of(layer, fields);
  layer.threads =
      static_cast<int>(std::min<std::int64_t>(fields.size("threads"), limits::kMaxThreads));
  layer.input.type = fields.type("src");
  layer.output.type = fields.type("dst");
  if (fields.has("residual")) {
    layer.residual = {fields.type("residual"), layer.output.shape,
                      fields.stride("residual_stride")};
  }
  layer.convolution.activation = layer.matmul.activation = fields.activation();
  layer.convolution.symmetric = layer.matmul.symmetric = fields.has("zero_points");
  layer.weight_zero_points = layer.weight_zero_points || fields.has("weight_zero_points");
  layer.per_channel_output = fields.has("dst_scales");
  layer.safe_pairs = fields.text("pairs") == "safe";
  layer.few_unsafe_pairs = fields.text("pairs") == "mostly_safe";
  layer.chain = fields.size("chain", "1");
  layer.large_bias = fields.has("cancels");
  layer.large_sums = fields.has("exact_bits");
  layer.reproducible = fields.has("bits");
  layer.allows_saturation = fields.has("saturation");
  if (!fields.valid()) return std::nullopt;
  return layer;
}

}  // namespace qfuse::tune
