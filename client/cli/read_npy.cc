#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cli/matrix.h"
#include "kernels/status.h"

namespace tokendraw::cli {
namespace {

absl::Status Damaged(std::string_view what) {
  return absl::InvalidArgumentError(absl::StrCat("the .npy header ", what));
}

// The header is a Python dict. Returns what follows `key:`, up to `end`.
std::string_view ValueOf(std::string_view header, std::string_view key, char end) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) return {};
  header.remove_prefix(colon + 1);
  return absl::StripAsciiWhitespace(header.substr(0, header.find(end)));
}

absl::StatusOr<std::vector<uint64_t>> ReadShape(std::string_view text) {
  if (!absl::ConsumePrefix(&text, "(")) return Damaged("has no shape");
  std::vector<uint64_t> shape;
  for (const std::string_view size : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(absl::StripSuffix(size, "L"), &shape.emplace_back()))
      return Damaged("has a bad shape");
  }
  return shape;
}

void ToRowMajor(Matrix& matrix, size_t element) {
  const std::string columns = matrix.data;
  for (size_t row = 0; row < matrix.rows; ++row) {
    for (size_t id = 0; id < matrix.vocab; ++id) {
      columns.copy(&matrix.data[(row * matrix.vocab + id) * element], element,
                   (id * matrix.rows + row) * element);
    }
  }
}

}  // namespace

absl::StatusOr<Matrix> ReadNpy(std::string_view bytes) {
  if (bytes.size() < 12) return Damaged("is cut short");
  if (bytes[6] < 1 || bytes[6] > 3) return Damaged("is of an unknown version");
  const size_t length_bytes = bytes[6] == 1 ? 2 : 4;
  size_t length = 0;
  std::memcpy(&length, &bytes[8], length_bytes);
  bytes.remove_prefix(8 + length_bytes);
  if (length > bytes.size()) return Damaged("is cut short");
  const std::string_view header = bytes.substr(0, length);

  const std::string_view descr = ValueOf(header, "descr", ',');
  const bool ordered = descr.size() == 5 && (descr[1] == '<' || descr[1] == '>');
  const std::string_view type = ordered ? descr.substr(2, 2) : "";
  if (type != "f2" && type != "f4" && type != "f8") {
    return BadField("the dtype", Quoted(descr),
                    "float32 or float16; .npy cannot name bfloat16, but safetensors can");
  }
  const std::string_view order = ValueOf(header, "fortran_order", ',');
  if (!order.starts_with("True") && !order.starts_with("False"))
    return Damaged("has no fortran_order");
  TD_ASSIGN_OR_RETURN(const auto shape, ReadShape(ValueOf(header, "shape", ')')));
  const v1::Dtype dtype = type == "f2"   ? v1::DTYPE_F16
                          : type == "f4" ? v1::DTYPE_F32
                                         : v1::DTYPE_F64;
  TD_ASSIGN_OR_RETURN(Matrix matrix, FromTensor(dtype, shape, bytes.substr(length)));

  const size_t element = dtype == v1::DTYPE_F32 ? 4 : 2;
  for (size_t i = 0; descr[1] == '>' && i < matrix.data.size(); i += element) {
    std::reverse(&matrix.data[i], &matrix.data[i] + element);
  }
  if (order.starts_with("True")) ToRowMajor(matrix, element);
  return matrix;
}

}  // namespace tokendraw::cli
