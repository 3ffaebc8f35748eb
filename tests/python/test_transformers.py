import contextlib
import copy
import math

import pytest
import tokendraw

from tests.python.support import Recording, restarting

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
from tokendraw.transformers import DrawProcessor, generate  # noqa: E402

PROMPTS = [
    "The capital of France is",
    "Once upon a time",
    "def fibonacci(n):",
    "In 1969, astronauts",
    "Water boils at",
    "Dear hiring manager,",
    "The recipe calls for two",
    "Scientists have found that",
    "1, 2, 3, 4,",
    "She opened the door and",
    "Breaking news:",
    "The best way to learn is",
    "Q: What is a GPU? A:",
    "Stocks fell on Monday",
    "My dog",
    "Der Zug nach Berlin",
    "It was raining, so",
    "The match ended",
    "To install it, run",
    "A",
]
IDS = torch.arange(1, 13).view(4, 3)
DETAILS = dict(return_dict_in_generate=True, output_scores=True, output_logits=True)


class Streamer:
    def __init__(self, on_step=lambda count: None):
        self.chunks, self.ended, self.on_step = [], False, on_step

    def put(self, tokens):
        self.chunks.append(tokens)
        self.on_step(len(self.chunks))

    def end(self):
        self.ended = True


@pytest.fixture(scope="module")
def gpt2():
    return transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(
        "openai-community/gpt2", padding_side="left", pad_token="<|endoftext|>"
    )


@pytest.fixture(scope="module")
def encode(tokenizer):
    return lambda prompts: tokenizer(prompts, return_tensors="pt", padding=True)


@pytest.fixture(scope="module")
def tiny():
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=300, n_embd=32, n_layer=1, n_head=2, initializer_range=0.3
    )
    config.bos_token_id = config.eos_token_id = config.pad_token_id = 0
    return transformers.GPT2LMHeadModel(config).eval()


@pytest.fixture(scope="module")
def assistant(tiny):
    """Near enough to the model to be right often."""
    torch.manual_seed(1)
    model = copy.deepcopy(tiny)
    for weights in model.parameters():
        weights.data += 0.01 * torch.randn_like(weights)
    model.generation_config.assistant_confidence_threshold = 0
    model.generation_config.num_assistant_tokens = 4
    return model


def test_greedy_gpt2_text_equals_transformers_own(own_server, gpt2, encode):
    arguments = dict(encode(PROMPTS), max_new_tokens=16, do_sample=False)
    with tokendraw.Client(own_server.address, shortlist=False) as client:
        assert generate(client, gpt2, **arguments).tolist() == gpt2.generate(**arguments).tolist()
    assert own_server.metric("tokendraw_logits_bytes_total") == 16 * 20 * 50_257 * 4


def test_seeded_text_survives_a_restart_midway(own_server, gpt2, encode):
    arguments = dict(encode(PROMPTS[:2]), max_new_tokens=12, do_sample=True, seed=[1, 2])
    with tokendraw.Client(own_server.address) as client, contextlib.ExitStack() as stack:
        expected = generate(client, gpt2, **arguments)
        streamer = Streamer(
            lambda count: count == 6 and stack.enter_context(restarting(own_server))
        )
        assert generate(client, gpt2, streamer=streamer, **arguments).tolist() == expected.tolist()
    assert 0 < own_server.metric("tokendraw_calls_total", code="OK") < 12
    assert streamer.ended
    assert torch.column_stack(streamer.chunks).tolist() == expected.tolist()


@pytest.mark.parametrize(
    "config",
    [
        {},  # transformers' default top_k is 50
        {"do_sample": False, "repetition_penalty": 1.5},
        {"temperature": 0.7, "top_k": 0, "top_p": 0.8, "suppress_tokens": [5, 6]},
        {"temperature": 1.5, "top_k": 40, "top_p": 0.95, "min_p": 0.1, "renormalize_logits": True},
        {"temperature": 0.7, "typical_p": 0.5, "no_repeat_ngram_size": 1},
        {"top_k": 0, "epsilon_cutoff": 0.01, "eta_cutoff": 0.2},
        {"temperature": 0.7, "top_h": 0.5, "top_p": 0.9},
    ],
)
def test_the_generation_config_gives_transformers_own_distribution(client, tiny, config):
    settings = dict(do_sample=True, max_new_tokens=1, pad_token_id=0) | config
    arguments = dict(
        inputs=torch.arange(1, 61).view(20, 3),
        generation_config=transformers.GenerationConfig(
            return_dict_in_generate=True, output_scores=True, **settings
        ),
    )
    ours, theirs = generate(client, tiny, seed=1, **arguments), tiny.generate(**arguments)
    torch.testing.assert_close(ours.scores, theirs.scores)
    assert theirs.scores[0].gather(1, ours.sequences[:, -1:]).isfinite().all()


def test_a_sequences_seed_decides_its_text_in_any_batch(client, tiny):
    def texts(prompts, seed, **options):
        output = generate(
            client, tiny, torch.tensor(prompts), seed=seed, do_sample=True, max_length=9, **options
        )
        return output.tolist()

    first, second = texts([[1, 2], [1, 2]], [5, 6])
    assert first != second
    assert texts([[3, 4], [1, 2]], [9, 5])[1] == first
    several = texts([[1, 2], [1, 2]], [5, 6], num_return_sequences=2)
    assert several[::2] == [first, second]
    assert len(set(map(tuple, several))) == 4
    with pytest.raises(ValueError, match="3 entries for 1 prompts"):
        texts([[1, 2]], [1, 2, 3])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_beams": 2}, "beam_search"),
        ({"cache_implementation": "paged"}, "paged"),
        ({"custom_generate": print}, "custom_generate"),
        ({"temperature": [0.5]}, "do_sample"),
        ({"logprobs": "raw"}, "return_draws"),
        ({"top_p": [0.5, 0.6], "do_sample": True}, "top_p: 2 entries"),
    ],
)
def test_what_cannot_be_honoured_is_refused(client, tiny, arguments, message):
    with pytest.raises(tokendraw.InvalidArgumentError, match=message):
        generate(client, tiny, torch.tensor([[1]]), max_length=4, **arguments)


def test_a_model_that_ignores_the_sampler_is_refused(cpu_sampler, tiny):
    class Deaf:
        def generate(self, inputs, **_):
            return tiny.generate(inputs, max_length=4)

    with pytest.raises(tokendraw.InvalidArgumentError, match="Deaf"):
        generate(cpu_sampler, Deaf(), IDS)


LAYERS = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, vocab_size=32)
GROUPED = dict(LAYERS, num_key_value_heads=2, head_dim=8, intermediate_size=16)
CODEC = dict(GROUPED, model_type="mimi", num_filters=2, upsample_groups=16, upsampling_ratios=[2])
CODEC |= dict(codebook_size=32, codebook_dim=8, vector_quantization_hidden_dimension=8)
CODEC |= dict(num_quantizers=2)


def musicgen():
    config = transformers.MusicgenDecoderConfig(
        ffn_dim=16, num_codebooks=2, pad_token_id=32, bos_token_id=32, **LAYERS
    )
    arguments = dict(
        inputs=torch.full((2, 1), 32), decoder_start_token_id=32, num_return_sequences=1
    )
    return transformers.MusicgenForCausalLM(config).eval(), arguments


def csm():
    depth = dict(GROUPED, num_codebooks=2, backbone_hidden_size=16)
    ids = dict(pad_token_id=0, bos_token_id=1, codebook_pad_token_id=31, text_vocab_size=32)
    config = transformers.CsmConfig(
        num_codebooks=2, depth_decoder_config=depth, codec_config=dict(CODEC), **GROUPED, **ids
    )
    return transformers.CsmForConditionalGeneration(config).eval(), dict(input_ids=IDS[:1])


def dia():
    decoder = dict(GROUPED, num_channels=2, cross_hidden_size=16, cross_head_dim=8)
    decoder |= dict(eos_token_id=29, pad_token_id=30, bos_token_id=31)
    config = transformers.DiaConfig(
        encoder_config=GROUPED, decoder_config=decoder, delay_pattern=[0, 1]
    )
    return transformers.DiaForConditionalGeneration(config).eval(), dict(input_ids=IDS[:1])


@pytest.mark.parametrize("do_sample", [False, True])
@pytest.mark.parametrize("build", [musicgen, csm, dia])
def test_a_model_with_a_loop_of_its_own_is_refused(cpu_sampler, build, do_sample):
    model, arguments = build()
    arguments |= dict(do_sample=do_sample, max_new_tokens=4)
    with pytest.raises(tokendraw.InvalidArgumentError, match=type(model).__name__):
        generate(cpu_sampler, model, seed=5, **arguments)
    draw, cause = DrawProcessor(cpu_sampler, prompt_length=1), type(model).__name__
    if build is musicgen:
        arguments[cause := "guidance_scale"] = 3
    with pytest.raises(tokendraw.InvalidArgumentError, match=cause):
        model.generate(logits_processor=[draw], **arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        dict(watermarking_config=transformers.WatermarkingConfig()),
        dict(stop_strings=["."], prompt_lookup_num_tokens=8),
    ],
)
def test_the_processor_refuses_what_the_loop_would_spoil(cpu_sampler, tiny, arguments):
    draw = DrawProcessor(cpu_sampler, prompt_length=3)
    with pytest.raises(tokendraw.InvalidArgumentError, match=next(iter(arguments))):
        tiny.generate(IDS[:1], logits_processor=[draw], max_length=5, **arguments)


def test_the_processor_serves_musicgen_without_guidance(cpu_sampler):
    model, arguments = musicgen()
    arguments |= dict(do_sample=False, max_new_tokens=6)
    draw = DrawProcessor(cpu_sampler, prompt_length=1, temperature=0)
    assert model.generate(logits_processor=[draw], **arguments).equal(model.generate(**arguments))


def test_a_second_loop_may_run_only_if_it_draws_nothing(cpu_sampler, tiny):
    class TwoStages(transformers.GPT2LMHeadModel):
        def generate(self, inputs, second_samples, **kwargs):
            first = super().generate(inputs, max_length=5, **kwargs)
            return tiny.generate(first, max_length=7, do_sample=second_samples)

    model = TwoStages(tiny.config).eval()
    processors = [DrawProcessor(cpu_sampler, prompt_length=3, seed=1, top_k=50)]
    expected = generate(cpu_sampler, model, IDS, False, seed=1, do_sample=True)
    assert model.generate(IDS, False, logits_processor=processors).equal(expected)
    with pytest.raises(tokendraw.InvalidArgumentError, match="TwoStages"):
        generate(cpu_sampler, model, IDS, True, seed=1, do_sample=True)
    with pytest.raises(tokendraw.InvalidArgumentError, match="TwoStages"):
        model.generate(IDS, True, logits_processor=processors)


def test_arguments_that_need_the_tokenizer(cpu_sampler, gpt2, tokenizer, encode):
    arguments = dict(encode(["1, 2, 3"]), tokenizer=tokenizer, max_new_tokens=5, stop_strings=[","])
    assert tokenizer.decode(generate(cpu_sampler, gpt2, **arguments)[0]) == "1, 2, 3,"
    arguments = dict(encode(["See http:"]), tokenizer=tokenizer, token_healing=True)
    arguments |= dict(max_new_tokens=2)
    expected = gpt2.generate(**arguments)
    assert generate(cpu_sampler, gpt2, **arguments).equal(expected)
    draw = DrawProcessor(cpu_sampler, prompt_length=3, temperature=0)
    assert gpt2.generate(logits_processor=[draw], **arguments).equal(expected)


@pytest.mark.parametrize("do_sample", [False, True])
def test_stopping_criteria_see_the_real_scores(cpu_sampler, tiny, do_sample):
    seen = []

    def criterion(input_ids, scores, **_):
        seen.append(scores[0])
        return torch.ones(len(input_ids), dtype=torch.bool)

    arguments = dict(DETAILS, do_sample=do_sample, max_length=9, stopping_criteria=[criterion])
    generate(cpu_sampler, tiny, IDS, **arguments)
    tiny.generate(IDS, **arguments)
    torch.testing.assert_close(*seen)


@pytest.mark.parametrize("poison", [-math.inf, math.nan])
def test_only_an_unfinished_row_can_fail(client, tiny, poison):
    def spoil_row_0(input_ids, scores):
        return scores.index_fill(0, torch.tensor(0), poison) if input_ids.shape[1] > 3 else scores

    arguments = dict(DETAILS, max_length=7, logits_processor=[spoil_row_0])
    with pytest.raises(tokendraw.RowError, match="row 0"):
        generate(client, tiny, IDS, **arguments)
    arguments["eos_token_id"] = tiny.generate(IDS, max_length=4)[0, -1].item()
    ours, theirs = generate(client, tiny, IDS, **arguments), tiny.generate(IDS, **arguments)
    for name in ("sequences", "scores", "logits"):
        torch.testing.assert_close(ours[name], theirs[name], equal_nan=True)
    sampled = generate(client, tiny, IDS, do_sample=True, top_k=1, **arguments)
    assert sampled.sequences.equal(theirs.sequences)


def test_an_unseeded_call_takes_its_seed_from_pytorch(cpu_sampler, tiny):
    def run(**arguments):
        return generate(cpu_sampler, tiny, IDS, max_length=9, return_draws=True, **arguments)

    transformers.set_seed(3)
    (first, draws), (second, _) = run(do_sample=True), run(do_sample=True)
    transformers.set_seed(3)
    assert run(do_sample=False)[1].seed is None
    assert run(do_sample=True)[0].equal(first) and not second.equal(first)
    assert run(do_sample=True, seed=draws.seed)[0].equal(first)


def test_step_i_draws_with_offset_i_as_released(cpu_sampler, tiny):
    arguments = dict(DETAILS, do_sample=True, max_length=9, eos_token_id=-1)
    output = generate(cpu_sampler, tiny, IDS, seed=7, **arguments)
    for step, logits in enumerate(output.logits):
        tokens = cpu_sampler.sample(logits, top_k=50, seed=7, offset=step).token_ids
        assert tokens.equal(output.sequences[:, 3 + step])


def test_the_sampler_does_the_new_filters(cpu_sampler, tiny):
    filters = dict(temperature=0.5, typical_p=0.5, epsilon_cutoff=0.125, eta_cutoff=0.25)
    sampler = Recording(cpu_sampler)
    generate(sampler, tiny, IDS, do_sample=True, max_length=4, **filters)
    assert {name: sampler.calls[0][name] for name in filters} == filters


def test_the_samplers_own_options_for_each_prompt(client, tiny):
    options = dict(
        temperature=[0, 0.7, 1.5, 1],
        logit_bias=[None, {5: 4.0}, None, None],
        banned_token_ids=[[*range(150)], None, None, [7]],
        repetition_penalty=[1, 1.5, 1, 1],
        frequency_penalty=2.0,
        xtc_threshold=0.05,
        xtc_probability=[0, 0, 1, 0.5],
        draw="cumulative",
        seed=[1, 2, 3, 4],
    )
    arguments = dict(DETAILS, do_sample=True, max_length=8, num_return_sequences=2, eos_token_id=-1)
    output = generate(client, tiny, IDS, **arguments, **options)
    for step, (logits, scores) in enumerate(zip(output.logits, output.scores, strict=True)):
        history = dict(prompt_token_ids=IDS, output_token_ids=output.sequences[1::2, 3 : 3 + step])
        expected = client.sample(
            logits[1::2], top_k=50, stream=1, offset=step, logprobs="drawn", **history, **options
        )
        assert output.sequences[1::2, 3 + step].equal(expected.token_ids)
        shown = scores[1::2].log_softmax(-1).gather(1, expected.token_ids[:, None])[:, 0]
        torch.testing.assert_close(shown[1:], expected.logprobs.sampled[1:])


def test_log_probabilities_are_reported_until_a_row_ends(cpu_sampler, tiny):
    arguments = dict(DETAILS, seed=1, do_sample=True, temperature=0.7, max_length=8)
    end = generate(cpu_sampler, tiny, IDS, **arguments).sequences[0, 3].item()
    arguments |= dict(eos_token_id=end, logprobs="drawn", top_logprobs=2, return_draws=True)
    output, draws = generate(cpu_sampler, tiny, IDS, **arguments)
    expected = tiny.compute_transition_scores(output.sequences, output.scores, None, True)
    expected[0, 1:] = 0
    torch.testing.assert_close(draws.logprobs.sampled, expected)
    assert draws.logprobs.top_token_ids[:, 0].equal(output.scores[0].topk(2).indices)


@pytest.mark.parametrize("do_sample", [False, True])
def test_the_processor_gives_the_tokens_of_generate(cpu_sampler, tiny, do_sample):
    options = dict(temperature=[0.5, 1, 1, 2], top_k=20, presence_penalty=1.0)
    draw = DrawProcessor(cpu_sampler, prompt_length=3, **options)
    output = tiny.generate(IDS, logits_processor=[draw], do_sample=do_sample, max_length=9)
    options |= dict(seed=draw.seed, do_sample=True, max_length=9)
    assert output.equal(generate(cpu_sampler, tiny, IDS, **options))


@pytest.mark.parametrize("draw", ["cumulative", "race"])
def test_an_assistant_saves_steps_and_keeps_the_text(cpu_sampler, tiny, assistant, draw):
    arguments = dict(DETAILS, seed=5, draw=draw, do_sample=True, top_p=0.9, max_length=40)
    arguments |= dict(repetition_penalty=1.2, logprobs="drawn", return_draws=True)
    plain, plain_draws = generate(cpu_sampler, tiny, IDS[:1], **arguments)
    forwards = []
    with tiny.register_forward_hook(lambda *_: forwards.append(1)):
        output, draws = generate(cpu_sampler, tiny, IDS[:1], assistant_model=assistant, **arguments)
    assert output.sequences.equal(plain.sequences)
    torch.testing.assert_close(output.scores, plain.scores, atol=1e-4, rtol=0)
    torch.testing.assert_close(draws.logprobs.sampled, plain_draws.logprobs.sampled)
    assert draw != "race" or len(forwards) < len(plain.scores) / 2


def test_prompt_lookup_saves_steps_and_keeps_the_text(cpu_sampler, tiny):
    arguments = dict(seed=5, do_sample=True, allowed_token_ids=[1, 2], max_length=40)
    plain, forwards = generate(cpu_sampler, tiny, IDS[:1], **arguments), []
    with tiny.register_forward_hook(lambda *_: forwards.append(1)):
        output = generate(cpu_sampler, tiny, IDS[:1], prompt_lookup_num_tokens=3, **arguments)
    assert output.equal(plain) and len(forwards) < 37


@pytest.mark.parametrize("extra", [{}, {"assistant_ensemble_weight": 0.5}])
def test_greedy_assisted_decoding_equals_transformers_own(cpu_sampler, tiny, assistant, extra):
    arguments = dict(DETAILS, assistant_model=assistant, max_length=30, min_length=9, **extra)
    ours = generate(cpu_sampler, tiny, IDS[:1], **arguments)
    theirs = tiny.generate(IDS[:1], **arguments)
    torch.testing.assert_close((ours.sequences, ours.scores), (theirs.sequences, theirs.scores))


@pytest.fixture(params=["lookup", "assistant"])
def drafter(request, assistant):
    if request.param == "lookup":
        return dict(prompt_lookup_num_tokens=8)
    return dict(assistant_model=assistant)


@pytest.mark.parametrize("name", ["prompt_lookup_num_tokens", "assistant_model"])
def test_a_stop_string_inside_a_draft_ends_the_text(cpu_sampler, gpt2, tokenizer, encode, name):
    prompt = "One two three. Four five. One two three. Four five. One"
    arguments = dict(encode([prompt]), tokenizer=tokenizer, stop_strings=["."], max_new_tokens=9)
    arguments[name] = gpt2 if name == "assistant_model" else 8
    streamer = Streamer()
    output = generate(cpu_sampler, gpt2, streamer=streamer, **arguments)
    assert tokenizer.decode(output[0]) == prompt + " two three."
    assert torch.column_stack(streamer.chunks).equal(output) and len(streamer.chunks) == 2


@pytest.mark.parametrize("length", [14, 15, 16, 30])
def test_callbacks_get_the_calls_of_plain_decoding(cpu_sampler, tiny, drafter, length):
    def run(**arguments):
        calls = []

        def processor(input_ids, scores):
            calls.append(input_ids.tolist())
            return scores.index_fill(1, torch.tensor(1), -math.inf) if len(calls) == 5 else scores

        def criterion(input_ids, scores, **_):
            calls.append((input_ids.tolist(), len(scores)))
            return torch.tensor([input_ids.shape[1] == length])

        arguments |= dict(DETAILS, seed=5, do_sample=True, allowed_token_ids=[1, 2], max_length=40)
        arguments |= dict(logits_processor=[processor], stopping_criteria=[criterion])
        output = generate(cpu_sampler, tiny, IDS[:1], **arguments)
        return output.sequences.tolist(), len(output.logits), calls

    assert run(**drafter) == run()


@pytest.mark.parametrize(
    "arguments",
    [
        dict(guidance_scale=1.5),
        dict(watermarking_config=transformers.SynthIDTextWatermarkingConfig(2, [1, 2, 3])),
        dict(min_new_tokens=9, eos_token_id=1, bad_words_ids=[[3, 3]]),
        dict(eos_token_id=1, stopping_criteria=[transformers.EosTokenCriteria(0)]),
    ],
    ids=lambda arguments: next(iter(arguments)),
)
def test_drafts_keep_the_text_under_transformers_own_rules(cpu_sampler, tiny, drafter, arguments):
    arguments = arguments | dict(seed=5, do_sample=True, max_length=30, return_draws=True)
    arguments |= dict(suppress_tokens=[0, *range(4, 300)], logprobs="drawn")
    plain, plain_draws = generate(cpu_sampler, tiny, IDS[:1], **arguments)
    output, draws = generate(cpu_sampler, tiny, IDS[:1], **drafter, **arguments)
    assert output.equal(plain)
    torch.testing.assert_close(draws.logprobs.sampled, plain_draws.logprobs.sampled)


@pytest.mark.parametrize("ban", [None, torch.finfo(torch.float16).min, -1e9])
def test_a_finite_ban_leaves_top_n_sigma_on(cpu_sampler, tiny, ban):
    def write_ban(input_ids, scores):
        return scores if ban is None else scores.clamp(min=ban)

    options = dict(top_n_sigma=1, seed=1)
    arguments = dict(bad_words_ids=[[5]], max_length=12, do_sample=True, top_k=0)
    expected = generate(cpu_sampler, tiny, IDS, **options, **arguments)
    arguments |= dict(remove_invalid_values=True, logits_processor=[write_ban])
    assert generate(cpu_sampler, tiny, IDS, **options, **arguments).equal(expected)
    arguments["logits_processor"].append(DrawProcessor(cpu_sampler, prompt_length=3, **options))
    assert tiny.generate(IDS, **arguments).equal(expected)
