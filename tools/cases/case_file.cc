#include "tools/cases/case_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "tools/cases/limits.h"
#include "tools/tf_ops/ops.h"

namespace qfuse::cases {
namespace {

/// Stops just past the limit on size, which the parser then reports.
std::string read_all(std::FILE* file) {
  std::string text;
  std::array<char, 1 << 16> block{};
  while (text.size() <= kMaxFileBytes) {
    const std::size_t count = std::fread(block.data(), 1, block.size(), file);
    if (std::ferror(file) != 0) throw FileError(std::strerror(errno));
    if (count == 0) break;
    text.append(block.data(), count);
  }
  return text;
}

}  // namespace

CaseFile parse_case_file(std::string_view text) {
  constexpr std::string_view kFormat = R"({"op": "NAME", "cases": [{...}, ...]})";
  if (text.empty()) throw FileError(fmt::format("is empty, expected {}", kFormat));
  Json root = parse_json(text);
  const Json* op = root.find("op");
  const auto cases = std::ranges::find(root.children, "cases", &Json::key);
  if (op == nullptr || cases == root.children.end() || cases->kind != Json::Kind::kList ||
      !cases->numbers.empty()) {
    throw FileError(fmt::format("is not a case file, expected {}", kFormat));
  }
  if (tf_ops::find_op(op->text) == nullptr) {
    throw FileError(
        fmt::format("op is {}, expected one that `qfuse run --help` lists", op->describe()));
  }

  CaseFile file{.op = op->text, .cases = {}};
  for (Json& fields : cases->children) {
    const Json* given = fields.find("name");
    std::string name = fmt::format("#{}", file.cases.size() + 1);
    if (given != nullptr)
      name = given->kind == Json::Kind::kString ? given->text : given->describe();
    file.cases.push_back({std::move(name), std::move(fields)});
  }
  return file;
}

CaseFile read_case_file(const std::string& path) {
  if (path == "-") return parse_case_file(read_all(stdin));
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"),
                                                             std::fclose);
  if (!file) throw FileError(std::strerror(errno));
  return parse_case_file(read_all(file.get()));
}

}  // namespace qfuse::cases
