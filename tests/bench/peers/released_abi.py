"""The structs of release 0.1.0's tokendraw.h, which every later libtokendraw.so accepts too."""

import ctypes
from ctypes import c_double, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p


def _fields(kind, names):
    return [(name, kind) for name in names.split()]


class Params(ctypes.Structure):
    _fields_ = (
        *_fields(c_double, "temperature top_p min_p"),
        ("top_k", c_int64),
        *_fields(c_uint64, "seed offset"),
        ("stream", c_uint32),
        ("filter_order", c_int32),
    )


class Batch(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("flags", c_uint32),
        ("dtype", c_int32),
        ("logits", c_void_p),
        *_fields(c_int64, "rows vocab row_stride"),
        ("indices", c_void_p),
        ("num_indices", c_int64),
        ("params", c_void_p),
        ("num_params", c_int64),
        ("controls", c_void_p),
        ("num_controls", c_int64),
        ("mask", c_void_p),
        *_fields(c_int64, "mask_rows mask_words num_samples"),
        *_fields(c_void_p, "tokens reasons probs kept_counts kept_cutoffs kept_ids kept_probs"),
        *_fields(c_int64, "max_kept logprob_kind"),
        *_fields(c_void_p, "sampled_logprobs ranks top_ids top_logprobs"),
        ("top_n", c_int64),
        *_fields(c_void_p, "requested_ids requested_logprobs"),
        ("num_requested", c_int64),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
    )


class Options(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *_fields(c_int32, "device form"),
        ("max_outputs", c_int64),
        ("max_control_bytes", c_size_t),
        ("no_workspace", c_int32),
    )
