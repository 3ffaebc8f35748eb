// Linked into the example with --wrap, it appends each step's logits to the file `logits`.
#include <llama.h>
#include <stdio.h>

llama_token __real_llama_sampler_sample(struct llama_sampler*, struct llama_context*, int32_t);

llama_token __wrap_llama_sampler_sample(struct llama_sampler* sampler,
                                        struct llama_context* context, int32_t index) {
  const int vocab = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
  FILE* file = fopen("logits", "ab");
  fwrite(llama_get_logits_ith(context, index), sizeof(float), vocab, file);
  fclose(file);
  return __real_llama_sampler_sample(sampler, context, index);
}
