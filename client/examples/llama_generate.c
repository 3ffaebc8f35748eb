// llama_generate MODEL.gguf PROMPT SEED [TOKENS]
//
// Continues a prompt with llama.cpp, and with tokendraw choosing the tokens. docs/engines.md says
// how to compile it.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tokendraw_llama.h>

enum { kContext = 512 };

static int Generate(struct llama_context* context, const char* prompt, uint64_t seed, int count) {
  const struct llama_vocab* vocab = llama_model_get_vocab(llama_get_model(context));
  llama_token tokens[kContext];
  int length = llama_tokenize(vocab, prompt, (int)strlen(prompt), tokens, kContext, true, true);
  if (length <= 0 || count > kContext - length) {
    fprintf(stderr, "the prompt is empty, or does not fit in %d tokens with the text\n", kContext);
    return 1;
  }

  tokendraw_llama_params params = tokendraw_llama_default_params(seed);
  params.failure_token = llama_vocab_eos(vocab);
  struct llama_sampler* sampler = tokendraw_llama_init(&params);
  if (!sampler) return 1;

  bool failed = false;
  for (int step = 0; step < count; ++step) {
    failed = llama_decode(context, llama_batch_get_one(tokens, length)) != 0;
    if (failed) break;
    tokens[0] = llama_sampler_sample(sampler, context, -1);
    length = 1;
    failed = tokendraw_llama_error(sampler) != NULL;
    if (llama_vocab_is_eog(vocab, tokens[0])) break;
    char piece[256];
    const int bytes = llama_token_to_piece(vocab, tokens[0], piece, sizeof piece, 0, true);
    if (bytes > 0) fwrite(piece, 1, bytes, stdout);
    fflush(stdout);
  }
  putchar('\n');
  llama_sampler_free(sampler);
  return failed;
}

int main(int argc, char** argv) {
  if (argc != 4 && argc != 5) {
    fputs("usage: llama_generate MODEL.gguf PROMPT SEED [TOKENS]\n", stderr);
    return 2;
  }
  llama_backend_init();
  struct llama_model* model = llama_model_load_from_file(argv[1], llama_model_default_params());
  if (!model) return 1;
  struct llama_context_params settings = llama_context_default_params();
  settings.n_ctx = kContext;
  struct llama_context* context = llama_init_from_model(model, settings);
  const int count = argc == 5 ? atoi(argv[4]) : 32;
  const int status = context ? Generate(context, argv[2], strtoull(argv[3], NULL, 10), count) : 1;
  llama_free(context);
  llama_model_free(model);
  llama_backend_free();
  return status;
}
