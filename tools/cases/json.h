#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace qfuse::cases {

/// A file that cannot be read as a whole.
class FileError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A JSON value. Lists of numbers, which are nearly all of a case file, are stored densely.
struct Json {
  enum class Kind : std::uint8_t { kNull, kBool, kNumber, kString, kList, kObject };

  Kind kind = Kind::kNull;
  /// Also 0 or 1 for a bool.
  double number = 0;
  std::string text{};
  /// This value's name in the object that holds it.
  std::string key{};
  /// A list's items that are numbers.
  std::vector<double> numbers{};
  /// A list's other items, or an object's members in order of their keys.
  std::vector<Json> children{};

  /// An object's member, or null if there is none.
  [[nodiscard]] const Json* find(std::string_view name) const;
  [[nodiscard]] bool is_list_of_numbers() const { return kind == Kind::kList && children.empty(); }
  /// A few words for a message: `"SAME"`, `1.5`, `a list`.
  [[nodiscard]] std::string describe() const;
};

/// Parses JSON within the limits of limits.h, or throws FileError. NaN, Infinity and -Infinity are
/// numbers, whether bare, as Python writes them, or in quotes.
Json parse_json(std::string_view text);

/// `text` as a JSON string in printable ASCII.
std::string json_string(std::string_view text);

/// The shortest JSON that reads back as `value`. It is a string if the value is not finite.
std::string json_number(float value);

}  // namespace qfuse::cases
