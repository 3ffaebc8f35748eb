// Turns Python's numbers and arrays into the C ABI's columns, without reading any array.
#ifndef CLIENT_PYTHON_NATIVE_COLUMNS_H_
#define CLIENT_PYTHON_NATIVE_COLUMNS_H_

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "kernels/capi/tokendraw.h"

namespace tokendraw::python {

using Array = nanobind::ndarray<nanobind::ro>;

// With a gRPC status code.
struct Failure : std::runtime_error {
  static constexpr int kInvalidArgument = 3;

  explicit Failure(const std::string& message, int code = kInvalidArgument)
      : runtime_error(message), code(code) {}

  int code;
};

int32_t DtypeOf(const char* name, const Array& array);

// Keeps alive what its columns point at.
class Columns {
 public:
  Columns();

  // `value` is a number, an array, or a list of arrays in host memory. None is nothing.
  void Add(const char* name, nanobind::handle value);
  // Takes over an array, or a DLPack capsule.
  const Array& Hold(const char* name, nanobind::handle value);
  const std::vector<tokendraw_column>& list() const { return columns_; }

 private:
  static tokendraw_column OfNumber(const char* name, nanobind::handle value);
  tokendraw_column OfLists(const char* name, const nanobind::list& lists);
  static tokendraw_column OfArray(const char* name, const Array& array);

  std::vector<tokendraw_column> columns_;
  std::vector<Array> arrays_;
  std::vector<std::vector<tokendraw_ids>> extents_;
};

}  // namespace tokendraw::python

#endif  // CLIENT_PYTHON_NATIVE_COLUMNS_H_
