#include "tools/bench/cases.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <initializer_list>
#include <stdexcept>
#include <string_view>

#include "tools/bench/cliffs.h"

namespace qfuse::bench {
namespace {

struct Spelling {
  std::string_view op;
  std::size_t dims;
  std::string_view shape;
};

constexpr Spelling kSpellings[] = {
    {"depthwise", 2, "SIZExCHANNELSkKERNELsSTRIDE[mMULTIPLIER][-valid][-zp][-lin]"},
    {"matmul", 3, "MxKxN[@LAYER]"},
    {"convolution", 3,
     "SIZExINPUTSxOUTPUTSkKERNELsSTRIDE[gGROUPS][-valid][-zp][-lin][-res][@LAYER]"},
    {"one_call", 4, "BATCHxMxKxN[-transposed]"},
    {"range", 4, "NxHxWxC"},
    {"clip", 4, "NxHxWxC[-tensor|-axis0|-axis1|-axis2]"},
    {"relux", 4, "NxHxWxC[-u8]"},
    {"quantize", 4, "NxHxWxC"},
    {"quantize_dynamic", 4, "NxHxWxC"},
    {"dequantize", 4, "NxHxWxC"},
    {"requantize", 4, "NxHxWxC"},
    {"add", 4, "NxHxWxC[-broadcast]"},
    {"concat", 4, "NxHxWxC[pPIECES][-copy]"},
    {"max_pool", 4, "NxHxWxCkKERNELsSTRIDE"},
    {"average_pool", 4, "NxHxWxCkKERNELsSTRIDE"},
    {"global_average_pool", 4, "NxHxWxC"},
    {"cache", 3, "MxKxN"},
    {"peak", 0, "registers"},
};

constexpr std::int64_t kMaxNumber = 1 << 24;
constexpr double kMaxElements = 1 << 28;

/// Reads a shape from the left, and remembers whether all that was required was there.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  bool accept(std::string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  void require(std::string_view word) { valid_ = accept(word) && valid_; }

  std::int64_t number_after(std::string_view word) {
    require(word);
    std::int64_t value = 0;
    const char* end = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value).ptr;
    rest_.remove_prefix(end - rest_.data());
    valid_ = valid_ && value >= 1 && value <= kMaxNumber;
    return value;
  }

  /// A square as "3", or a height and a width as "7by1".
  Size2D size_after(std::string_view word) {
    const std::int64_t height = number_after(word);
    return {height, accept("by") ? number_after("") : height};
  }

  [[nodiscard]] bool matched() const { return valid_ && rest_.empty(); }

 private:
  std::string_view rest_;
  bool valid_ = true;
};

void read_suffixes(Scanner& scanner, Case& c) {
  const bool image = c.is_convolution();
  if (image || c.op == "max_pool" || c.op == "average_pool") {
    c.kernel = scanner.size_after("k");
    c.stride = scanner.size_after("s");
  }
  if (c.op == "depthwise" && scanner.accept("m")) c.multiplier = scanner.number_after("");
  if (c.op == "convolution" && scanner.accept("g")) c.groups = scanner.number_after("");
  if (c.op == "concat" && scanner.accept("p")) c.pieces = scanner.number_after("");
  c.valid = image && scanner.accept("-valid");
  c.input_zero_point = c.is_matmul() || (image && scanner.accept("-zp"));
  c.linear = c.is_matmul() || (image && scanner.accept("-lin"));
  c.residual = c.op == "convolution" && scanner.accept("-res");
  c.bytes = c.op == "relux" && scanner.accept("-u8");
  c.transposed = c.op == "one_call" && scanner.accept("-transposed");
  c.broadcast = c.op == "add" && scanner.accept("-broadcast");
  c.copy = c.op == "concat" && scanner.accept("-copy");
  if (c.op == "peak") scanner.require("registers");
  if (c.op == "clip" && !scanner.accept("-tensor")) {
    c.axis = scanner.accept("-axis0")   ? 0
             : scanner.accept("-axis1") ? 1
             : scanner.accept("-axis2") ? 2
                                        : 3;
  }
}

/// At least the number of elements in the case's largest tensor.
double largest_tensor(const Case& c) {
  const std::vector<double> d(c.dims.begin(), c.dims.end());
  const auto taps = static_cast<double>(c.kernel.height * c.kernel.width);
  if (c.is_matmul()) return std::max({d[0] * d[1], d[1] * d[2], d[0] * d[2]});
  if (c.op == "one_call") return d[0] * std::max({d[1] * d[2], d[2] * d[3], d[1] * d[3]});
  if (c.is_convolution()) {
    const double pixels = d[0] * static_cast<double>(c.width);
    return c.op == "depthwise" ? std::max(pixels, taps) * d[1] * static_cast<double>(c.multiplier)
                               : std::max(pixels * std::max(d[1], d[2]), taps * d[1] * d[2]);
  }
  const double elements = d.empty() ? 0 : d[0] * d[1] * d[2] * d[3];
  return c.op == "concat" ? elements * static_cast<double>(c.pieces) : elements;
}

void check_convolution(const Case& c) {
  if (c.groups > 1 && (c.dims[1] % c.groups != 0 || c.dims[2] % c.groups != 0)) {
    throw std::invalid_argument(
        fmt::format("shape is '{}', expected groups that divide the channels", c.name));
  }
  if (c.kernel.height > c.dims[0] + 2 * c.padding().height ||
      c.kernel.width > c.width + 2 * c.padding().width) {
    throw std::invalid_argument(
        fmt::format("shape is '{}', expected a kernel that fits the padded image", c.name));
  }
}

}  // namespace

Case parse_case(const std::string& name) {
  const std::size_t slash = name.find('/');
  Case c{.name = name, .op = name.substr(0, slash)};
  const auto* spelling = std::ranges::find(kSpellings, c.op, &Spelling::op);
  if (spelling == std::end(kSpellings)) {
    throw std::invalid_argument(fmt::format("shape is '{}', but there is no op '{}'", name, c.op));
  }
  const std::size_t at = c.has_weights() ? name.find('@') : std::string::npos;
  if (at != std::string::npos) c.captured = name.substr(at + 1);
  Scanner scanner(std::string_view(name).substr(0, at).substr(c.op.size()));
  scanner.require("/");
  for (std::size_t i = 0; i < spelling->dims; ++i) {
    if (i == 0 && c.is_convolution()) {
      const Size2D image = scanner.size_after("");
      c.dims.push_back(image.height);
      c.width = image.width;
    } else {
      c.dims.push_back(scanner.number_after(i == 0 ? "" : "x"));
    }
  }
  read_suffixes(scanner, c);
  if (!scanner.matched()) {
    throw std::invalid_argument(fmt::format("shape is '{}', expected {}/{} with numbers of 1 to {}",
                                            name, c.op, spelling->shape, kMaxNumber));
  }
  if (largest_tensor(c) > kMaxElements) {
    throw std::invalid_argument(
        fmt::format("shape is '{}', expected at most 2^28 elements in a tensor", name));
  }
  if (c.is_convolution()) check_convolution(c);
  return c;
}

std::string spellings() {
  std::string text;
  for (const Spelling& spelling : kSpellings) {
    text += fmt::format("  {}/{}\n", spelling.op, spelling.shape);
  }
  return text;
}

std::vector<std::string> standard_cases() {
  std::vector<std::string> names;
  const auto add = [&](const std::string& op, std::initializer_list<const char*> shapes) {
    for (const char* shape : shapes) names.push_back(op + "/" + shape);
  };
  add("peak", {"registers"});
  add("depthwise", {"112x32k3s1", "112x96k3s2", "56x144k3s1", "28x192k3s1", "14x576k3s1",
                    "7x960k3s1", "14x672k5s1", "28x192k3s1-zp"});
  add("depthwise", {"56x72k3s1m2", "56x36k3s1m4", "112x48k3s2m2", "14x144k3s1m4"});
  add("matmul",
      {"1x768x3072", "1x4096x4096", "16x768x768", "128x768x768", "128x768x3072", "512x1024x1024"});
  // ResNet-50 v1.5, stage by stage. A block's last layer adds the shortcut.
  add("convolution", {"224x3x64k7s2-zp", "56x64x64k1s1", "56x64x64k3s1", "56x64x256k1s1-lin",
                      "56x64x256k1s1-res", "56x256x64k1s1"});
  add("convolution", {"56x256x128k1s1", "56x128x128k3s2", "56x256x512k1s2-lin",
                      "28x128x512k1s1-res", "28x512x128k1s1", "28x128x128k3s1"});
  add("convolution", {"28x512x256k1s1", "28x256x256k3s2", "28x512x1024k1s2-lin",
                      "14x256x1024k1s1-res", "14x1024x256k1s1", "14x256x256k3s1"});
  add("convolution", {"14x1024x512k1s1", "14x512x512k3s2", "14x1024x2048k1s2-lin",
                      "7x512x2048k1s1-res", "7x2048x512k1s1", "7x512x512k3s1"});
  // MobileNetV2: the stem and the expansions, then the projections.
  add("convolution",
      {"224x3x32k3s2-zp", "112x16x96k1s1-zp", "56x24x144k1s1-zp", "28x32x192k1s1-zp",
       "14x64x384k1s1-zp", "14x96x576k1s1-zp", "7x160x960k1s1-zp", "7x320x1280k1s1-zp"});
  add("convolution",
      {"112x32x16k1s1-lin", "56x96x24k1s1-lin", "56x144x24k1s1-lin-res", "28x144x32k1s1-lin",
       "28x192x32k1s1-lin-res", "14x192x64k1s1-lin", "14x384x64k1s1-lin-res", "14x384x96k1s1-lin",
       "14x576x96k1s1-lin-res", "7x576x160k1s1-lin", "7x960x160k1s1-lin-res", "7x960x320k1s1-lin"});
  // The 3x3 layers of VGG, U-Net and YOLO, on larger or odder images.
  add("convolution",
      {"112x32x32k3s1", "80x64x128k3s1", "40x256x256k3s1", "20x128x128k3s1", "13x256x384k3s1"});
  add("range", {"1x56x56x256", "8x112x112x64", "1x512x512x3"});
  add("clip", {"1x56x56x256", "8x112x112x64", "1x512x512x3", "1x56x56x256-tensor",
               "1x256x56x56-axis1", "1x512x512x3-axis2"});
  add("relux", {"1x56x56x256", "8x112x112x64", "8x112x112x64-u8"});
  for (const char* op :
       {"quantize", "quantize_dynamic", "dequantize", "requantize", "add", "concat"}) {
    add(op, {"1x56x56x256"});
  }
  add("max_pool", {"1x112x112x64k3s2"});
  add("average_pool", {"1x56x56x256k3s2"});
  add("global_average_pool", {"1x7x7x2048"});
  add("cache", {"1x16x16"});
  for (const Cliff& cliff : cliffs()) names.emplace_back(cliff.name);
  return names;
}

}  // namespace qfuse::bench
