// A row a line, as people and spreadsheets save them.

#include <algorithm>
#include <ranges>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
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

absl::StatusOr<std::vector<Line>> ContentLines(std::string_view text, std::vector<Line>& comments) {
  std::vector<Line> lines;
  size_t number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    const bool blank = line.find_first_not_of(" \t,;\"\x1A") == std::string_view::npos;
    const bool comment = line == "#" || line.starts_with("# ");
    if (comment) comments.push_back({number, line});
    // CSV writers mark a missing value in a lone column so. Skipping it would shift the ids.
    if (line == R"("")")
      return Problem({number, line},
                     "its value is missing; fill it in, or remove the line if it is a spacer");
    if (!blank && !comment) lines.push_back({number, line});
  }
  if (lines.empty()) return absl::InvalidArgumentError("it holds no numbers");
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
    if (field.size() >= 2 && field.front() == '"' && field.back() == '"')
      field = field.substr(1, field.size() - 2);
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

// Whether the numbers from column `first` on are written as floats, unlike ids and labels.
bool AllFloats(std::span<const Line> lines, size_t first) {
  return std::ranges::all_of(lines, [&](const Line& line) {
    const Fields& fields = line.fields;
    return fields.size() > first &&
           std::all_of(fields.begin() + static_cast<ptrdiff_t>(first), fields.end(),
                       [](auto field) { return !AllDigits(absl::StripPrefix(field, "-")); });
  });
}

// A damaged number such as "1.5x" or "(2)", or a spreadsheet's mark for a missing one.
bool StandsForNumber(std::string_view word) {
  for (const std::string_view mark : {"na", "n/a", "<na>", "null", "none", "-", "?"}) {
    if (absl::EqualsIgnoreCase(word, mark)) return true;
  }
  if (word == "#N/A" || (word.starts_with('#') && (word.ends_with('!') || word.ends_with('?'))))
    return true;
  const bool date = std::ranges::count(word, '-') == 2 || std::ranges::count(word, '/') == 2;
  word.remove_prefix(std::min(word.find_first_not_of("+-.('"), word.size()));
  const bool fullwidth = word >= "\uFF10" && word < "\uFF1A";
  const bool look_alike = std::ranges::any_of(word, absl::ascii_isdigit) &&
                          word.find_first_not_of("0123456789.eOoIlSB+-") == word.npos;
  const size_t point = word.find_last_of(".,");
  const bool decimal = point < 3 && AllDigits(word.substr(point + 1));
  return fullwidth || decimal || (!date && look_alike) ||
         (!date && !word.empty() && absl::ascii_isdigit(word.front()));
}

// Whether a line is words. Every delimiter counts, so that a row which uses another is not lost.
bool ReadsAsWords(std::string_view text) {
  const Fields words = absl::StrSplit(text, absl::ByAnyChar(" \t,;\"[]"), absl::SkipEmpty());
  if (words.size() == 2 && !absl::StrContains(text, ' ') && StandsForNumber(text)) return false;
  if (words.empty() || ParseNumber(words.front()) || StandsForNumber(words.front())) return false;
  int lead = 0;
  // "Step 7" is a title, but "about 1.5" may be a value.
  for (const std::string_view word : words)
    lead += !ParseNumber(word) ? 1 : AllDigits(word) ? -1 : -2;
  return lead >= 0;
}

// Whether the first line, from `corner` on, looks like token ids: it counts up, or stands above
// floats and has integers that are large for logits.
bool MayBeIds(std::span<const Line> lines, size_t corner) {
  const auto fields = std::span(lines.front().fields).subspan(corner);
  if (fields.empty() || !std::ranges::all_of(fields, AllDigits)) return false;
  const auto counts = [&](bool or_one) {
    return CountsUp(fields.size(), or_one, [&](size_t i) { return fields[i]; });
  };
  const bool wide = lines.front().fields.size() > 1;
  if (wide && counts(false)) return true;
  const bool large = std::ranges::any_of(fields, [](auto field) { return field.size() > 2; });
  return (counts(wide) || (wide && large)) && AllFloats(lines.subspan(1), corner);
}

// Removes titles and headers, and returns the last of them.
absl::StatusOr<std::optional<Line>> DropHeaders(std::vector<Line>& lines, char delimiter,
                                                std::optional<bool> header) {
  const auto is_number = [](std::string_view field) { return ParseField(field).has_value(); };
  const size_t width = lines.back().fields.size();
  std::optional<Line> dropped;
  bool promised = header == true;  // one line may go on the flag's word alone
  auto line = lines.begin();
  for (; line + 1 != lines.end(); dropped = *line++) {
    const Fields& fields = line->fields;
    if ((fields.size() != width || std::ranges::none_of(fields, is_number)) &&
        ReadsAsWords(line->text))
      continue;
    const size_t corner = !fields.empty() && fields.front().empty() ? 1 : 0;
    // Between spaces, or over one column, a title looks just like a row of names.
    const bool named = dropped && dropped->fields.size() == width && delimiter != ' ';
    if (header != false && MayBeIds({line, lines.end()}, corner) &&
        (corner == 1 || !named || AllFloats({line + 1, lines.end()}, 0))) {
      if (corner == 0 && !header) {
        return Problem(*line, Quoted(line->text),
                       " may be token ids or logits; say which with --header=yes or --header=no");
      }
      dropped = *line++;
      break;
    }
    // The flag may mean a line that has gone already; under a title, only integers are still in
    // doubt.
    const bool data = dropped && std::ranges::all_of(fields, is_number) &&
                      (dropped->fields.size() == width || !std::ranges::all_of(fields, AllDigits));
    if (!promised || data) break;
    promised = false;
  }
  lines.erase(lines.begin(), line);
  return dropped;
}

absl::StatusOr<bool> HasIndexColumn(const std::vector<Line>& lines,
                                    const std::optional<Line>& header, std::optional<bool> given) {
  if (given) return *given;
  const size_t width = lines.front().fields.size();
  if (width < 2) return false;
  if (header && header->fields.size() == width && header->fields.front().empty()) return true;
  const auto first_of = [&](size_t i) {
    return lines[i].fields.empty() ? "" : lines[i].fields.front();
  };
  const bool counts = CountsUp(lines.size(), true, first_of);
  const bool integers = std::ranges::all_of(
      lines, [](const Line& line) { return !line.fields.empty() && AllDigits(line.fields[0]); });
  const bool beside_floats = integers && AllFloats(lines, 1);
  // The fewer the lines, the more signs it takes to doubt a plain file.
  if (!(counts || beside_floats) ||
      lines.size() + header.has_value() + (counts && beside_floats) < 3)
    return false;
  return Problem(lines.front(),
                 "the first column may hold labels or logits; say which with "
                 "--index_column=yes or --index_column=no");
}

// A column of whole numbers beside floats may be token ids, ranks or counts.
absl::Status CheckColumns(const std::vector<Line>& lines, const std::optional<Line>& header,
                          bool indexed) {
  const size_t width = lines.front().fields.size();
  const auto whole = [&](size_t column) {
    return std::ranges::all_of(lines, [&](const Line& line) {
      return column < line.fields.size() && AllDigits(line.fields[column]);
    });
  };
  // A wide table is a row a line, and a short bare one shows too little.
  if (width > 8 || lines.size() + header.has_value() < 3) return absl::OkStatus();
  const auto columns = std::views::iota(size_t{indexed}, width);
  for (const size_t column : columns) {
    if (column == 0 || !whole(column) || std::ranges::all_of(columns, whole)) continue;
    const bool named = header && header->fields.size() == width;
    return Problem(lines.front(), "column ", column + 1,
                   named ? " " + Quoted(header->fields[column]) : "",
                   " may hold ids or logits; choose the logits with --column=N or --column=all");
  }
  return absl::OkStatus();
}

// "1,5" on every line is a column of decimals or two of integers; "1,234" may be a thousand.
absl::Status CheckCommas(const std::vector<Line>& lines, bool delimiter_given) {
  const auto one_or_two = [](const Line& line) {
    return absl::StrContains(line.text, ',') && !absl::StrContains(line.text, '"') &&
           !line.text.ends_with(',') && !absl::StrContainsIgnoreCase(line.text, "inf") &&
           ParseField(line.text);
  };
  const auto pair = std::ranges::find_if(lines, one_or_two);
  const bool one_column = std::ranges::all_of(
      lines, [&](const Line& line) { return one_or_two(line) || ParseNumber(line.text); });
  if (!delimiter_given && lines.size() > 1 && one_column && pair != lines.end()) {
    return Problem(*pair, Quoted(pair->text),
                   " may be one number or two; say which with --delimiter=space or --delimiter=,");
  }
  const Line* doubtful = nullptr;
  bool points = false;
  bool surely_decimal = false;
  for (const Line& line : lines) {
    for (const std::string_view field : line.fields) {
      const size_t comma = field.find(',');
      points |= absl::StrContains(field, '.') && !absl::StrContainsIgnoreCase(field, "inf");
      if (comma == std::string_view::npos || !ParseNumber(absl::StrReplaceAll(field, {{",", ""}})))
        continue;
      if (!doubtful) doubtful = &line;
      surely_decimal |=
          field.size() - comma != 4 || field.starts_with("0,") || field.starts_with("-0,");
    }
  }
  if (!doubtful || (surely_decimal && !points)) return absl::OkStatus();
  return Problem(*doubtful, "a comma in ", Quoted(doubtful->text),
                 " may mark decimals or thousands; write numbers with a decimal point only");
}

// The flag that would skip a field which is no number, unless that would lose logits.
std::string_view Remedy(const std::vector<Line>& lines, const Line& line, size_t column) {
  const auto labelled = [](const Line& other) {
    return other.fields.size() > 1 && ReadsAsWords(other.fields[0]) && ParseField(other.fields[1]);
  };
  if (column == 0 && std::ranges::all_of(lines, labelled))
    return "; skip a column of labels with --index_column=yes";
  return &line == &lines.front() && lines.size() > 1 ? "; if the line is a header, say --header=yes"
                                                     : "";
}

}  // namespace

absl::StatusOr<Matrix> ReadText(std::string_view text, const ReadOptions& options) {
  const std::string normal =
      absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}, {"\u00A0", " "}, {"\x1A", ""}});
  std::vector<Line> comments;
  TD_ASSIGN_OR_RETURN(std::vector<Line> lines, ContentLines(normal, comments));
  TD_ASSIGN_OR_RETURN(const char delimiter, ChooseDelimiter(lines.back(), options.delimiter));
  for (Line& line : lines) line.fields = SplitFields(line.text, delimiter);
  TD_ASSIGN_OR_RETURN(const auto header, DropHeaders(lines, delimiter, options.header));
  TD_RETURN_IF_ERROR(CheckCommas(lines, !options.delimiter.empty()));
  const size_t width = lines.front().fields.size();
  size_t only = 0;
  if (!options.column.empty() && options.column != "all" &&
      !(absl::SimpleAtoi(options.column, &only) && only >= 1 && only <= width)) {
    return BadField("--column", Quoted(options.column), "from 1 to ", width, ", or all");
  }
  TD_ASSIGN_OR_RETURN(const bool indexed,
                      only > 0 ? true : HasIndexColumn(lines, header, options.index_column));
  if (options.column.empty()) TD_RETURN_IF_ERROR(CheckColumns(lines, header, indexed));
  for (const Line& comment : comments) {
    const Fields fields = SplitFields(comment.text, delimiter);
    if (!indexed || fields.size() != width || !ParseField(fields[only > 0 ? only - 1 : width - 1]))
      continue;
    return Problem(comment, Quoted(comment.text),
                   " may be a comment or a row; remove it, or quote its label");
  }
  std::vector<float> values;
  for (const Line& line : lines) {
    for (size_t i = indexed && only == 0; i < line.fields.size(); ++i) {
      if (only > 0 && i != only - 1) continue;
      const std::optional<float> value = ParseField(line.fields[i]);
      if (!value) {
        return Problem(line, "field ", i + 1, " is ", Quoted(line.fields[i]),
                       ", but must be a float32 number or -inf", Remedy(lines, line, i));
      }
      values.push_back(*value);
    }
    if (line.fields.size() != width) {
      return Problem(line, "it has ", line.fields.size(), " fields, but line ",
                     lines.front().number, " has ", width);
    }
  }
  if (header && header->fields.size() == width + 1 && delimiter != ' ' &&
      lines.front().text.ends_with(delimiter)) {
    return Problem(lines.front(), "the value under ", Quoted(header->fields.back()), " is missing");
  }
  // One column is one row, as NumPy saves a vector: a vocabulary of one leaves nothing to draw.
  const size_t vocab = values.size() / lines.size();
  return vocab == 1 ? FromValues({values.size()}, values)
                    : FromValues({lines.size(), vocab}, values);
}

}  // namespace tokendraw::cli
