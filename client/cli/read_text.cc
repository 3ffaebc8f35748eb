// A row a line, as people and spreadsheets save them.

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "client/cli/matrix.h"
#include "kernels/status.h"

namespace tokendraw::cli {
namespace {

using Fields = std::vector<std::string_view>;

struct Line {
  size_t number;
  std::string_view text;
  Fields fields;
};

template <typename... Pieces>
absl::Status Problem(const Line& line, const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat("line ", line.number, ": ", pieces...));
}

bool AllDigits(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char c) { return absl::ascii_isdigit(c); });
}

std::vector<Line> ContentLines(std::string_view text) {
  std::vector<Line> lines;
  size_t number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    const bool blank = line.find_first_not_of(" \t,;\"\x1A") == std::string_view::npos;
    const bool comment = line == "#" || line.starts_with("# ");
    if (!blank && !comment) lines.push_back({number, line});
  }
  return lines;
}

// Judged by the last line, which is data. A comma yields to the others, since it may be decimal.
absl::StatusOr<char> ChooseDelimiter(const Line& last, const std::string& given) {
  if (given == "tab") return '\t';
  if (given == "space") return ' ';
  if (given == "," || given == ";") return given[0];
  if (!given.empty()) return BadField("--delimiter", Quoted(given), "\",\", \";\", tab or space");
  const std::string_view text = absl::StripAsciiWhitespace(last.text);
  if (absl::StrContains(text, ';')) return ';';
  if (absl::StrContains(text, '\t') && !absl::StrContains(text, ",\t")) return '\t';
  return absl::StrContains(text, ',') ? ',' : ' ';
}

Fields SplitFields(std::string_view text, char delimiter) {
  Fields fields;
  bool quoted = false;
  for (size_t start = 0, i = 0; i <= text.size(); ++i) {
    const char c = i < text.size() ? text[i] : delimiter;
    quoted = i < text.size() && quoted != (c == '"');
    if (quoted || (c != delimiter && !(delimiter == ' ' && c == '\t'))) continue;
    std::string_view field = absl::StripAsciiWhitespace(text.substr(start, i - start));
    start = i + 1;
    if (field.empty() && delimiter == ' ') continue;
    if (field.size() >= 2 && field.front() == '"' && field.back() == '"') field = field.substr(1, field.size() - 2);
    fields.push_back(field);
  }
  while (!fields.empty() && fields.back().empty()) fields.pop_back();
  return fields;
}

std::optional<float> ParseField(std::string_view field) {
  if (!absl::StrContains(field, ',')) return ParseNumber(field);
  return ParseNumber(absl::StrReplaceAll(field, {{",", "."}}));
}

// Whether at(0), at(1), ... count up from 0, or with `or_one` from 1, as labels do.
template <typename At>
bool CountsUp(size_t count, bool or_one, At at) {
  const size_t first = or_one && at(0) == "1" ? 1 : 0;
  for (size_t i = 0; i < count; ++i) {
    if (at(i) != absl::StrCat(first + i)) return false;
  }
  return true;
}

// Removes titles and headers, and returns the last of them.
absl::StatusOr<std::optional<Line>> DropHeaders(std::vector<Line>& lines, std::optional<bool> header) {
  std::optional<Line> dropped;
  if (header == false) return dropped;
  const size_t width = lines.back().fields.size();
  auto line = lines.begin();
  for (; line + 1 != lines.end(); dropped = *line++) {
    const Fields& fields = line->fields;
    const size_t numbers = std::ranges::count_if(fields, [](auto field) { return ParseField(field).has_value(); });
    const size_t corner = !fields.empty() && fields.front().empty() ? 1 : 0;
    const bool ids = fields.size() > 1 && CountsUp(fields.size() - corner, false, [&](size_t i) { return fields[corner + i]; });
    const bool title = numbers == 0 || (fields.size() != width && 2 * numbers <= fields.size());
    if (title || (ids && corner == 1)) continue;
    if (header == true && (!dropped || dropped->fields.size() != width)) {
      dropped = *line++;
    } else if (ids && !dropped) {
      return Problem(*line, "0, 1, ... may be token ids or logits; say which with --header=yes or --header=no");
    }
    break;
  }
  lines.erase(lines.begin(), line);
  return dropped;
}

absl::StatusOr<bool> HasIndexColumn(const std::vector<Line>& lines, const std::optional<Line>& header,
                                    std::optional<bool> given) {
  if (given) return *given;
  const size_t width = lines.front().fields.size();
  if (width < 2) return false;
  if (header && header->fields.size() == width && header->fields.front().empty()) return true;
  const auto first_of = [&](size_t i) { return lines[i].fields.empty() ? "" : lines[i].fields.front(); };
  if (lines.size() < (header ? 2 : 3) || !CountsUp(lines.size(), true, first_of)) return false;
  return Problem(lines.front(), "the first column may number the lines or hold logits; say which with "
                                "--index_column=yes or --index_column=no");
}

// "1,5" on every line is a column of decimals or two of integers; "1,234" may be a thousand.
absl::Status CheckCommas(const std::vector<Line>& lines, char delimiter, bool delimiter_given) {
  const auto pair_of_integers = [](const Line& line) {
    return line.fields.size() == 2 && AllDigits(line.fields[1]) && !absl::StrContains(line.text, '.') &&
           !absl::StrContains(line.text, ", ");
  };
  if (delimiter == ',' && !delimiter_given && lines.size() > 1 && std::ranges::all_of(lines, pair_of_integers)) {
    return Problem(lines.front(), Quoted(lines.front().text),
                   " may be one number or two; say which with --delimiter=space or --delimiter=,");
  }
  const Line* doubtful = nullptr;
  bool points = false;
  bool surely_decimal = false;
  for (const Line& line : lines) {
    for (const std::string_view field : line.fields) {
      const size_t comma = field.find(',');
      points |= absl::StrContains(field, '.') && !absl::StrContainsIgnoreCase(field, "inf");
      if (comma == std::string_view::npos) continue;
      if (!doubtful) doubtful = &line;
      surely_decimal |= field.size() - comma != 4 || field.starts_with("0,") || field.starts_with("-0,");
    }
  }
  if (!doubtful || (surely_decimal && !points)) return absl::OkStatus();
  return Problem(*doubtful, "a comma in ", Quoted(doubtful->text),
                 " may mark decimals or thousands; write numbers with a decimal point only");
}

}  // namespace

absl::StatusOr<Matrix> ReadText(std::string_view text, const ReadOptions& options) {
  const std::string normal = absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}, {"\u00A0", " "}, {"\x1A", ""}});
  std::vector<Line> lines = ContentLines(normal);
  if (lines.empty()) return absl::InvalidArgumentError("it holds no numbers");
  TD_ASSIGN_OR_RETURN(const char delimiter, ChooseDelimiter(lines.back(), options.delimiter));
  for (Line& line : lines) line.fields = SplitFields(line.text, delimiter);
  TD_ASSIGN_OR_RETURN(const auto header, DropHeaders(lines, options.header));
  TD_RETURN_IF_ERROR(CheckCommas(lines, delimiter, !options.delimiter.empty()));
  TD_ASSIGN_OR_RETURN(const bool indexed, HasIndexColumn(lines, header, options.index_column));

  const size_t width = lines.front().fields.size();
  std::vector<float> values;
  for (const Line& line : lines) {
    for (size_t i = indexed; i < line.fields.size(); ++i) {
      const std::optional<float> value = ParseField(line.fields[i]);
      if (!value) {
        return Problem(line, "field ", i + 1, " is ", Quoted(line.fields[i]), ", but must be a float32 number or -inf",
                       i == 0 && width > 1 ? "; skip a column of labels with --index_column=yes" : "");
      }
      values.push_back(*value);
    }
    if (line.fields.size() != width) {
      return Problem(line, "it has ", line.fields.size(), " fields, but line ", lines.front().number, " has ", width);
    }
  }
  // One column is one row, as NumPy saves a vector: a vocabulary of one leaves nothing to draw.
  const size_t vocab = values.size() / lines.size();
  return vocab == 1 ? FromValues({values.size()}, values) : FromValues({lines.size(), vocab}, values);
}

}  // namespace tokendraw::cli
