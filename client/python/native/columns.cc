#include "client/python/native/columns.h"

#include <algorithm>
#include <string_view>

#include "kernels/contract/task.h"

namespace tokendraw::python {
namespace {

namespace nb = nanobind;

bool IsOnGpu(const Array& array) {
  return array.device_type() == nb::device::cuda::value ||
         array.device_type() == nb::device::cuda_managed::value;
}

template <typename Names>
bool IsAmong(std::string_view name, const Names& names) {
  return std::ranges::find(names, name) != std::end(names);
}

// For these, an array of one dimension is one list that all share, and not a value for each.
bool IsList(std::string_view name) {
  static constexpr const char* kOthers[] = {"mask", "logprob_token_ids", "drafts", "draft_parents"};
  return IsAmong(name, kControlNames) || IsAmong(name, kOthers);
}

}  // namespace

int32_t DtypeOf(const char* name, const Array& array) {
  using enum nb::dlpack::dtype_code;
  const auto is = [&](nb::dlpack::dtype_code code, int bits) {
    return array.dtype() ==
           nb::dlpack::dtype{static_cast<uint8_t>(code), static_cast<uint8_t>(bits), 1};
  };
  if (is(Float, 32)) return TOKENDRAW_DTYPE_F32;
  if (is(Float, 16)) return TOKENDRAW_DTYPE_F16;
  if (is(Bfloat, 16)) return TOKENDRAW_DTYPE_BF16;
  if (is(Float, 64)) return TOKENDRAW_DTYPE_F64;
  if (is(Int, 32)) return TOKENDRAW_DTYPE_I32;
  if (is(UInt, 32)) return TOKENDRAW_DTYPE_U32;
  if (is(Int, 64)) return TOKENDRAW_DTYPE_I64;
  if (is(UInt, 64)) return TOKENDRAW_DTYPE_U64;
  throw Failure(std::string(name) + ": expected floats, or integers of 32 or 64 bits");
}

Columns::Columns() {
  columns_.reserve(16);
  arrays_.reserve(16);
}

const Array& Columns::Hold(const char* name, nb::handle value) {
  if (nb::try_cast(value, arrays_.emplace_back(), false)) return arrays_.back();
  throw Failure(std::string(name) + ": expected a number or an array");
}

tokendraw_column Columns::OfNumber(const char* name, nb::handle value) {
  if (PyFloat_Check(value.ptr())) return {.name = name, .real = nb::cast<double>(value)};
  // A seed may be past int64, and the bits are the same.
  return {.name = name,
          .integer = static_cast<int64_t>(PyLong_AsUnsignedLongLongMask(value.ptr()))};
}

tokendraw_column Columns::OfLists(const char* name, const nb::list& lists) {
  std::vector<tokendraw_ids>& extents = extents_.emplace_back();
  int32_t dtype = 0;
  for (const nb::handle list : lists) {
    if (list.is_none()) {
      extents.emplace_back();
      continue;
    }
    const Array& array = Hold(name, list);
    if (dtype == 0) dtype = DtypeOf(name, array);
    if (IsOnGpu(array) || array.ndim() != 1 || (array.size() > 1 && array.stride(0) != 1) ||
        DtypeOf(name, array) != dtype) {
      throw Failure(std::string(name) + ": expected flat host arrays of one dtype");
    }
    extents.push_back({static_cast<const int32_t*>(array.data()), array.size()});
  }
  return {name, extents.data(), dtype != 0 ? dtype : TOKENDRAW_DTYPE_I32, TOKENDRAW_COLUMN_RAGGED,
          std::ssize(extents)};
}

tokendraw_column Columns::OfArray(const char* name, const Array& array) {
  tokendraw_column column{name, array.data(), DtypeOf(name, array),
                          IsOnGpu(array) ? uint32_t{TOKENDRAW_COLUMN_DEVICE} : 0};
  const size_t dimensions = array.ndim();
  const bool lists = dimensions == 2 || (dimensions == 1 && IsList(name));
  if (dimensions == 2 && IsAmong(name, kParamNames))
    throw Failure(std::string(name) + ": expected a number or a flat array");
  if (dimensions > 2 || array.size() == 0 ||
      (lists && array.shape(dimensions - 1) > 1 && array.stride(dimensions - 1) != 1)) {
    throw Failure(std::string(name) +
                  ": expected one or two dimensions, with dense rows that are not empty");
  }
  if (lists) column.width = static_cast<int64_t>(array.shape(dimensions - 1));
  if (dimensions == (lists ? 1 : 0)) return column;
  column.entries = static_cast<int64_t>(array.shape(0));
  column.stride = array.stride(0) * static_cast<int64_t>(array.itemsize());
  if (column.stride == 0) column.flags |= TOKENDRAW_COLUMN_REPEATED;
  return column;
}

void Columns::Add(const char* name, nb::handle value) {
  if (value.is_none()) return;
  if (PyFloat_Check(value.ptr()) || PyLong_Check(value.ptr())) {
    columns_.push_back(OfNumber(name, value));
  } else if (PyList_Check(value.ptr())) {
    columns_.push_back(OfLists(name, nb::borrow<nb::list>(value)));
  } else if (const Array& array = Hold(name, value); array.size() > 0 || !IsList(name)) {
    columns_.push_back(OfArray(name, array));
  }
}

}  // namespace tokendraw::python
