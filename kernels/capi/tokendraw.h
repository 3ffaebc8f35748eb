// libtokendraw.so: samples logits where they lie, on a GPU and the caller's stream or on the CPU,
// with the tokens that the server would give.
//
//   tokendraw_options options = {.struct_size = sizeof options, .max_outputs = 256};
//   tokendraw_sampler* sampler;
//   if (tokendraw_create(&options, &sampler)) puts(tokendraw_last_error());
//
//   tokendraw_params params = {.temperature = 1, .top_p = 0.9, .top_k = 50, .seed = 7};
//   tokendraw_batch batch = {.struct_size = sizeof batch, .logits = logits,
//                            .dtype = TOKENDRAW_DTYPE_BF16, .rows = 8, .vocab = 128256,
//                            .params = &params, .num_params = 1, .tokens = tokens};
//   tokendraw_sample(sampler, &batch, stream);
//
// On a GPU a call enqueues its kernels and returns; host arrays may be reused at once. On the CPU
// it returns with the results, and what is called device memory below is host memory. Calls on one
// sampler may come from any thread.
//
// Later releases only append to structs that have a struct_size, and add names of columns. A
// program runs on any later library, and on an earlier one as long as it leaves the newer fields
// zero.
#ifndef KERNELS_CAPI_TOKENDRAW_H_
#define KERNELS_CAPI_TOKENDRAW_H_

// NOLINTBEGIN: this header is C.
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// The numbers are those of the enums in sampler.proto, which also explains them.
enum { TOKENDRAW_DTYPE_F32 = 1, TOKENDRAW_DTYPE_F16 = 2, TOKENDRAW_DTYPE_BF16 = 3 };
// For columns only.
enum {
  TOKENDRAW_DTYPE_F64 = 4,
  TOKENDRAW_DTYPE_I32 = 5,
  TOKENDRAW_DTYPE_U32 = 6,
  TOKENDRAW_DTYPE_I64 = 7,
  TOKENDRAW_DTYPE_U64 = 8,
};
enum { TOKENDRAW_DRAW_CUMULATIVE = 1, TOKENDRAW_DRAW_RACE = 2 };
enum {
  TOKENDRAW_ORDER_TOP_K_FIRST = 1,
  TOKENDRAW_ORDER_JOINT = 2,
  TOKENDRAW_ORDER_MIN_P_FIRST = 3,
  TOKENDRAW_ORDER_TEMPERATURE_LAST = 4,
};
enum {
  TOKENDRAW_LOGPROB_RAW = 1,
  TOKENDRAW_LOGPROB_ADJUSTED = 2,
  TOKENDRAW_LOGPROB_TEMPERED = 3,
  TOKENDRAW_LOGPROB_DRAWN = 4
};
enum {
  TOKENDRAW_REASON_NAN_LOGITS = 1,
  TOKENDRAW_REASON_NO_CANDIDATES = 2,
  TOKENDRAW_REASON_INVALID_PROBABILITY = 3,
  TOKENDRAW_REASON_INVALID_INDEX = 4,
  TOKENDRAW_REASON_INVALID_PARAMS = 5,
};

// Bits of tokendraw_batch.flags.
enum {
  TOKENDRAW_PROBABILITIES = 1,      // the rows are probabilities
  TOKENDRAW_DEVICE_PARAMS = 2,      // `params` is device memory, read when the kernel runs
  TOKENDRAW_DEVICE_INDICES = 4,     // likewise `indices`
  TOKENDRAW_INT64_INDICES = 8,      // `indices` are int64_t, not int32_t
  TOKENDRAW_STREAM_WORKSPACE = 16,  // take this call's workspace from cudaMallocAsync
  TOKENDRAW_TIDY_RESULTS = 32,      // sort the top N, and give outputs without a token -1, 0 or NaN
};

// Bits of tokendraw_column.flags.
enum {
  TOKENDRAW_COLUMN_DEVICE = 1,    // device memory, read when the kernel runs
  TOKENDRAW_COLUMN_RAGGED = 2,    // `data` is a tokendraw_ids for each entry, all in host memory
  TOKENDRAW_COLUMN_REPEATED = 4,  // the first entry stands for each: a stride of really 0
};

// As tokendraw_options.device.
enum { TOKENDRAW_CPU = -1 };

// How blocks share a row. Every form gives the same tokens.
enum {
  TOKENDRAW_FORM_AUTO = 0,
  TOKENDRAW_FORM_CLUSTER = 1,
  TOKENDRAW_FORM_COOPERATIVE = 2,
  TOKENDRAW_FORM_ONE_BLOCK = 3,
};

// Start from TOKENDRAW_DEFAULT_PARAMS: a temperature of 0 is greedy, and a top_p of 0 keeps only
// the maxima.
typedef struct tokendraw_params {
  double temperature;
  double top_p;
  double min_p;
  int64_t top_k;
  uint64_t seed;
  uint64_t offset;
  uint32_t stream;
  int32_t filter_order;  // 0 is TOKENDRAW_ORDER_TOP_K_FIRST
} tokendraw_params;
#define TOKENDRAW_DEFAULT_PARAMS {1, 1, 0, 0, 0, 0, 0, 0}

typedef struct tokendraw_ids {
  const int32_t* ids;
  size_t count;
} tokendraw_ids;

// One output's controls, all in host memory.
typedef struct tokendraw_controls {
  tokendraw_ids biased;  // each id at most once
  const float* biases;   // one for each of `biased`
  tokendraw_ids allowed;
  tokendraw_ids banned;
  tokendraw_ids prompt;
  tokendraw_ids output;
  float repetition_penalty;  // 1 is off
  float frequency_penalty;
  float presence_penalty;
} tokendraw_controls;

// An input or a result by name. It replaces the field of that name in the structs.
//
//   For each sequence, or each slot:
//     every number in sampler.proto's Params, such as "temperature", "seed", "draw" and "typical_p"
//     "allowed_token_ids", "banned_token_ids", "prompt_token_ids", "output_token_ids"
//     "logit_bias_ids" with "logit_bias_values"; each id at most once
//     "output_token_counts" and "prompt_mask": a count, and a bit, for each token of the vocabulary
//   For each sequence: "slots", "drafts", "draft_parents"
//   For each output: "indices", "mask", "target_ids"; for all alike: "logprob_token_ids"
//   Results: those of tokendraw_batch, and "target_logprobs", "target_ranks", "entropies"
//
// Without drafts, each output is a sequence. Lists of ids that are not ragged are padded with -1.
// Results are float32, or else int32 or int64. A bad value in host memory fails the call, and one
// in device memory only its output.
typedef struct tokendraw_column {
  const char* name;
  const void* data;
  int32_t dtype;
  uint32_t flags;
  int64_t entries;  // 0 for one entry that all share; for a list or a mask, 1 also
  int64_t width;    // the elements of an entry; 0 means 1
  int64_t stride;   // in bytes, from one entry to the next; 0 means that they follow one another
} tokendraw_column;

// Pointers are device memory unless said otherwise. Every result but `tokens` may be NULL. Of a
// failed output only `tokens`, `reasons` and `probs` (zeros) are written.
typedef struct tokendraw_batch {
  size_t struct_size;
  uint32_t flags;
  int32_t dtype;
  const void* logits;
  int64_t rows;
  int64_t vocab;
  int64_t row_stride;   // in elements; 0 means vocab
  const void* indices;  // NULL, or the row of each output; host memory by default
  int64_t num_indices;
  const tokendraw_params* params;      // host memory by default
  int64_t num_params;                  // 1 (output i uses stream + i) or one per output
  const tokendraw_controls* controls;  // host memory
  int64_t num_controls;                // 0, 1 or one per output
  const uint32_t* mask;                // [mask_rows, mask_words], as xgrammar writes it
  int64_t mask_rows;                   // 1 or one per output
  int64_t mask_words;
  int64_t num_samples;  // 0 means 1

  int32_t* tokens;   // [outputs, num_samples]; -1 where the output failed
  int32_t* reasons;  // [outputs]; 0, or why the output failed
  float* probs;      // [outputs, vocab]; renormalised over the kept set, 0 outside it

  int32_t* kept_counts;  // [outputs]
  float* kept_cutoffs;   // [outputs]
  int32_t* kept_ids;     // [outputs, max_kept]; ascending, the first min(count, max_kept) written
  float* kept_probs;     // likewise
  int64_t max_kept;

  int64_t logprob_kind;     // 0 for no log-probabilities
  float* sampled_logprobs;  // [outputs, num_samples]
  int32_t* ranks;           // [outputs, num_samples]
  int32_t* top_ids;         // [outputs, top_n]; in no order, -1 where fewer tokens are possible
  float* top_logprobs;      // [outputs, top_n]
  int64_t top_n;            // at most vocab
  const int32_t* requested_ids;  // [num_requested]; an id outside the vocabulary scores NaN
  float* requested_logprobs;     // [outputs, num_requested]
  int64_t num_requested;

  void* workspace;  // NULL, or tokendraw_workspace_bytes() of the caller's, 16-byte aligned
  size_t workspace_bytes;

  const tokendraw_column* columns;  // host memory. With columns, `params` may be NULL
  size_t num_columns;
  // If set and `workspace` is not, it gives the workspace of a call that needs one: device memory
  // that stays the call's until its work on the stream is done, or NULL if there is none.
  void* (*allocate)(void* context, size_t bytes);
  void* allocate_context;
} tokendraw_batch;

typedef struct tokendraw_options {
  size_t struct_size;
  int32_t device;  // a GPU's index, or TOKENDRAW_CPU, which needs no driver
  int32_t form;
  int64_t max_outputs;  // for calls with host parameters or indices per output, or with controls
  // Room for one call's controls: an output needs 0.375 bytes per token of the vocabulary and
  // 8 per id in its lists.
  size_t max_control_bytes;
  int32_t no_workspace;  // nonzero: allocate none, because every call brings or borrows its own
  int64_t threads;       // on the CPU; 0 is one for each core
  int64_t grow;  // nonzero: the room for host arrays grows as needed; the workspace does not
} tokendraw_options;

typedef struct tokendraw_sampler tokendraw_sampler;

// These return 0, or a gRPC status code with its text in tokendraw_last_error(). `stream` is a
// cudaStream_t. While it captures a graph, nothing per output may come from host memory.
int tokendraw_create(const tokendraw_options* options, tokendraw_sampler** sampler);
int tokendraw_sample(tokendraw_sampler* sampler, const tokendraw_batch* batch, void* stream);
// tokendraw_sample at temperature 0; `params` is not read.
int tokendraw_argmax(tokendraw_sampler* sampler, const tokendraw_batch* batch, void* stream);

size_t tokendraw_workspace_bytes(const tokendraw_sampler* sampler);
// Waits for the calls that use the sampler's memory. Destroy graphs that captured it first.
void tokendraw_destroy(tokendraw_sampler* sampler);
// The calling thread's last failure; valid until its next one.
const char* tokendraw_last_error(void);

#ifdef __cplusplus
}
#endif
// NOLINTEND

#endif  // KERNELS_CAPI_TOKENDRAW_H_
