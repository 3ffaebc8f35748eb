// A user's program, compiled on a release's tokendraw.h. It reads a sampler's options and then
// calls from standard input, and writes each call's status and results. c_calls.py is its peer.
//
// A number is 8 bytes, and an array is its size and then its bytes. Every struct starts as garbage,
// which stays in its padding and after its end, where a later library must not look for fields.
// Memory is left to the exit to free.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tokendraw.h>

static void Require(int condition, const char* what) {
  if (condition) return;
  fprintf(stderr, "c_user: %s failed. %s\n", what, tokendraw_last_error());
  exit(1);
}

static void* Garbage(size_t bytes) { return memset(malloc(bytes + 256), 0xA5, bytes + 256); }

// The CUDA driver, or NULL when the sampler is on the CPU.
static void* driver;
#define CUDA(name, types, ...) Require(((int(*) types)dlsym(driver, name))(__VA_ARGS__) == 0, name)

static void OpenGpu(int ordinal) {
  int device;
  void* context;
  driver = dlopen("libcuda.so.1", RTLD_NOW);
  Require(driver != NULL, "loading the driver");
  CUDA("cuInit", (unsigned), 0);
  CUDA("cuDeviceGet", (int*, int), &device, ordinal);
  CUDA("cuDevicePrimaryCtxRetain", (void**, int), &context, device);
  CUDA("cuCtxSetCurrent", (void*), context);
}

static void* ToDevice(void* host, size_t bytes) {
  if (!driver || !host) return host;
  void* copy;
  CUDA("cuMemAlloc_v2", (void**, size_t), &copy, bytes);
  CUDA("cuMemcpyHtoD_v2", (void*, void*, size_t), copy, host, bytes);
  return copy;
}

static void Read(void* to, size_t bytes) { Require(fread(to, 1, bytes, stdin) == bytes, "input"); }

static int64_t ReadInt(void) {
  int64_t value;
  Read(&value, sizeof value);
  return value;
}

static double ReadReal(void) {
  double value;
  Read(&value, sizeof value);
  return value;
}

typedef struct Array {
  void* data;  // NULL if it is empty
  size_t bytes;
} Array;

static Array ReadArray(int on_device) {
  const size_t bytes = ReadInt();
  if (bytes == 0) return (Array){NULL, 0};
  void* host = Garbage(bytes);
  Read(host, bytes);
  return (Array){on_device ? ToDevice(host, bytes) : host, bytes};
}

static tokendraw_ids ReadIds(void) {
  const Array array = ReadArray(0);
  return (tokendraw_ids){array.data, array.bytes / sizeof(int32_t)};
}

static void WriteArray(const void* data, size_t bytes) {
  fwrite(&bytes, sizeof bytes, 1, stdout);
  if (bytes) fwrite(data, 1, bytes, stdout);
}

static void WriteStatus(int status) {
  const char* error = status ? tokendraw_last_error() : "";
  WriteArray(&status, sizeof status);
  WriteArray(error, strlen(error));
}

static tokendraw_params* ReadParams(int64_t count, int on_device) {
  if (count == 0) return NULL;
  tokendraw_params* all = Garbage(count * sizeof *all);
  for (tokendraw_params* params = all; params < all + count; ++params) {
    params->temperature = ReadReal();
    params->top_p = ReadReal();
    params->min_p = ReadReal();
    params->top_k = ReadInt();
    params->seed = ReadInt();
    params->offset = ReadInt();
    params->stream = ReadInt();
    params->filter_order = ReadInt();
  }
  return on_device ? ToDevice(all, count * sizeof *all) : all;
}

static tokendraw_controls* ReadControls(int64_t count) {
  if (count == 0) return NULL;
  tokendraw_controls* all = Garbage(count * sizeof *all);
  for (tokendraw_controls* controls = all; controls < all + count; ++controls) {
    controls->biased = ReadIds();
    controls->biases = ReadArray(0).data;
    controls->allowed = ReadIds();
    controls->banned = ReadIds();
    controls->prompt = ReadIds();
    controls->output = ReadIds();
    controls->repetition_penalty = ReadReal();
    controls->frequency_penalty = ReadReal();
    controls->presence_penalty = ReadReal();
  }
  return all;
}

static tokendraw_batch* ReadBatch(void) {
  tokendraw_batch* batch = Garbage(sizeof *batch);
  batch->struct_size = sizeof *batch - ReadInt();
  batch->flags = ReadInt();
  batch->dtype = ReadInt();
  batch->logits = ReadArray(1).data;
  batch->rows = ReadInt();
  batch->vocab = ReadInt();
  batch->row_stride = ReadInt();
  batch->indices = ReadArray(batch->flags & TOKENDRAW_DEVICE_INDICES).data;
  batch->num_indices = ReadInt();
  batch->num_params = ReadInt();
  batch->params = ReadParams(batch->num_params, batch->flags & TOKENDRAW_DEVICE_PARAMS);
  batch->num_controls = ReadInt();
  batch->controls = ReadControls(batch->num_controls);
  batch->mask = ReadArray(1).data;
  batch->mask_rows = ReadInt();
  batch->mask_words = ReadInt();
  batch->num_samples = ReadInt();
  batch->max_kept = ReadInt();
  batch->logprob_kind = ReadInt();
  batch->top_n = ReadInt();
  batch->requested_ids = ReadArray(1).data;
  batch->num_requested = ReadInt();
  return batch;
}

static void Call(tokendraw_sampler* sampler, Array workspace) {
  const int64_t argmax = ReadInt();
  tokendraw_batch* batch = ReadBatch();
  batch->workspace = workspace.data;
  batch->workspace_bytes = workspace.bytes;

  // These arrive filled, so that the test sees what the library leaves alone.
  enum { kResults = 12 };
  Array results[kResults];
  for (int i = 0; i < kResults; ++i) results[i] = ReadArray(1);
  const Array* next = results;
  batch->tokens = next++->data;
  batch->reasons = next++->data;
  batch->probs = next++->data;
  batch->kept_counts = next++->data;
  batch->kept_cutoffs = next++->data;
  batch->kept_ids = next++->data;
  batch->kept_probs = next++->data;
  batch->sampled_logprobs = next++->data;
  batch->ranks = next++->data;
  batch->top_ids = next++->data;
  batch->top_logprobs = next++->data;
  batch->requested_logprobs = next++->data;

  WriteStatus((argmax ? tokendraw_argmax : tokendraw_sample)(sampler, batch, NULL));
  for (const Array* result = results; result < results + kResults; ++result) {
    void* host = result->data;
    if (driver && host) {
      host = malloc(result->bytes);
      CUDA("cuMemcpyDtoH_v2", (void*, void*, size_t), host, result->data, result->bytes);
    }
    WriteArray(host, result->bytes);
  }
}

int main(void) {
  tokendraw_options* options = Garbage(sizeof *options);
  options->struct_size = sizeof *options;
  options->device = ReadInt();
  options->form = TOKENDRAW_FORM_AUTO;
  options->max_outputs = ReadInt();
  options->max_control_bytes = ReadInt();
  options->no_workspace = ReadInt();
  if (options->device >= 0) OpenGpu(options->device);

  tokendraw_sampler* sampler;
  Require(tokendraw_create(options, &sampler) == 0, "tokendraw_create");
  Require(tokendraw_sample(sampler, NULL, NULL) != 0, "refusing a NULL batch");

  Array workspace = {NULL, 0};
  const int64_t brings_workspace = ReadInt();
  if (brings_workspace) {
    workspace.bytes = tokendraw_workspace_bytes(sampler);
    if (workspace.bytes) workspace.data = ToDevice(Garbage(workspace.bytes), workspace.bytes);
  }
  for (int64_t calls = ReadInt(); calls > 0; --calls) Call(sampler, workspace);
  tokendraw_destroy(sampler);
  return 0;
}
