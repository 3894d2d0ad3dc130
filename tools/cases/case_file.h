#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tools/cases/json.h"

namespace qfuse::cases {

/// One call. Its fields are read when it runs, so that a fault in them spoils no other case.
struct Case {
  std::string name;
  Json fields;
};

/// Calls of one TensorFlow op, in the format of docs/reference/command.md.
struct CaseFile {
  std::string op;
  std::vector<Case> cases;
};

/// Throws FileError unless `text` is a list of cases for a known op.
CaseFile parse_case_file(std::string_view text);

/// The same for a file. The path "-" is standard input.
CaseFile read_case_file(const std::string& path);

}  // namespace qfuse::cases
