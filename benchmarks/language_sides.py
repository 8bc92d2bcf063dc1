"""What language.py times. Each side runs in a process of its own, so libraries are imported late.

A decoder's side takes prompts as text and writes `count` greedy tokens for each. It returns the first prompt's tokens,
the seconds until the first token, and the seconds in all.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache

import numpy as np
from sides import loaded_diji, tokenizer_of


def diji_writes(model, prompts, count):
    loaded, search, start = loaded_diji(model), {"min_new_tokens": count, "max_new_tokens": count}, time.perf_counter()
    if len(prompts) > 1:
        return loaded.generate(prompts, **search)[0].tokens, None, time.perf_counter() - start
    stream = loaded.stream(prompts[0], **search)
    times = [time.perf_counter() - start for _ in stream]
    return stream.output.tokens, times[0], time.perf_counter() - start


def write_gguf(model, file):
    """The model in Q8_0, as llama.cpp's own converter writes it, but with no tokenizer."""
    import gguf
    from transformers import AutoModelForCausalLM

    loaded, writer = AutoModelForCausalLM.from_pretrained(model, dtype="float32"), gguf.GGUFWriter(file, "llama")
    config, kind = loaded.config, gguf.GGMLQuantizationType.Q8_0
    for setting, value in {
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "block_count": config.num_hidden_layers,
        "feed_forward_length": config.intermediate_size,
        "head_count": config.num_attention_heads,
        "head_count_kv": config.num_key_value_heads,
        "layer_norm_rms_eps": config.rms_norm_eps,
        "rope_freq_base": float(config.rope_parameters["rope_theta"]),
        "rope_dimension_count": config.head_dim,
        "vocab_size": config.vocab_size,
        "tokenizer_model": "none",
    }.items():
        getattr(writer, f"add_{setting}")(value)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in loaded.named_parameters():
        values, name = weight.detach().numpy(), names.get_name(name, try_suffixes=[".weight"])
        if name.endswith(("attn_q.weight", "attn_k.weight")):  # llama.cpp turns neighbouring features
            values = (
                values.reshape(-1, 2, config.head_dim // 2, config.hidden_size).swapaxes(1, 2).reshape(values.shape)
            )
        if values.ndim == 1:
            writer.add_tensor(name, values)
        else:
            writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@lru_cache(1)
def _llama_cpp(file, threads, flash, streams):
    import llama_cpp as cpp
    from llama_cpp._logger import set_verbose

    set_verbose(False)
    cpp.llama_backend_init()
    model, settings = (
        cpp.llama_model_load_from_file(str(file).encode(), cpp.llama_model_default_params()),
        cpp.llama_context_default_params(),
    )
    settings.n_ctx, settings.n_batch, settings.n_seq_max = 4096, 4096, streams
    settings.n_threads = settings.n_threads_batch = threads
    settings.flash_attn_type = int(flash)
    vocabulary = cpp.llama_vocab_n_tokens(cpp.llama_model_get_vocab(model))
    return cpp, cpp.llama_init_from_model(model, settings), cpp.llama_batch_init(4096, 0, 1), vocabulary


def llama_cpp_writes(model, prompts, count, *, file, threads, flash):
    """Through the C interface, which has less overhead than the package's own classes and can batch."""
    cpp, context, batch, vocabulary = _llama_cpp(file, threads, flash, len(prompts))
    cpp.llama_memory_clear(cpp.llama_get_memory(context), False)
    start, first = time.perf_counter(), None
    histories = [encoding.ids for encoding in tokenizer_of(model).encode_batch(prompts)]
    read = [0] * len(prompts)
    for _ in range(count):
        row, last_rows = 0, []
        for stream, history in enumerate(histories):
            for position in range(read[stream], len(history)):
                batch.token[row], batch.pos[row], batch.logits[row] = (
                    history[position],
                    position,
                    position == len(history) - 1,
                )
                batch.n_seq_id[row], batch.seq_id[row][0] = 1, stream
                row += 1
            read[stream] = len(history)
            last_rows.append(row - 1)
        batch.n_tokens = row
        assert cpp.llama_decode(context, batch) == 0
        for history, row in zip(histories, last_rows, strict=True):
            history.append(int(np.ctypeslib.as_array(cpp.llama_get_logits_ith(context, row), (vocabulary,)).argmax()))
        first = first or time.perf_counter() - start
    return histories[0][-count:], first, time.perf_counter() - start


@lru_cache(1)
def generator_of(folder, inter, intra):
    import ctranslate2

    return ctranslate2.Generator(str(folder), compute_type="int8", inter_threads=inter, intra_threads=intra)


def ctranslate2_writes(model, prompts, count, *, folder, inter, intra):
    generator, start = generator_of(folder, inter, intra), time.perf_counter()
    tokens = [encoding.tokens for encoding in tokenizer_of(model).encode_batch(prompts)]
    lengths = {"min_length": count, "max_length": count, "include_prompt_in_result": False}
    results = generator.generate_batch(tokens, max_batch_size=-(-len(prompts) // inter), **lengths)
    return results[0].sequences_ids[0], None, time.perf_counter() - start


def diji_embeds(model, texts):
    loaded, start = loaded_diji(model), time.perf_counter()
    return loaded.embed(texts), time.perf_counter() - start


def write_onnx(folder):
    """The published int8 model, and one whose operations ONNX Runtime's own optimiser has fused first."""
    from huggingface_hub import hf_hub_download
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    exact, published = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/model{end}.onnx") for end in ("", "_quantized")
    )
    if not (fused := folder / "fused-int8.onnx").exists():
        optimize_model(exact, "bert", num_heads=12, hidden_size=384).save_model_to_file(str(folder / "fused.onnx"))
        quantize_dynamic(folder / "fused.onnx", fused, extra_options={"DefaultTensorType": 1})
    return published, str(fused)


@cache
def _session(file, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(file, options)


def onnx_embeds(model, texts, *, file, inter, intra, batch):
    session, tokenizer, start = _session(file, intra), tokenizer_of(model), time.perf_counter()
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)
    ids = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
    order, vectors = np.argsort([len(one) for one in ids]), np.empty((len(texts), 384), np.float32)

    def run(rows):
        tokens = np.array([ids[row] + [0] * (len(ids[rows[-1]]) - len(ids[row])) for row in rows])
        mask = (tokens > 0).astype(np.int64)
        [hidden, *_] = session.run(None, {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * mask})
        sums = (mask[:, None].astype(np.float32) @ hidden)[:, 0]
        vectors[rows] = sums / np.linalg.norm(sums, axis=1, keepdims=True)

    with ThreadPoolExecutor(inter) as pool:
        list(pool.map(run, np.array_split(order, range(batch, len(order), batch))))
    return vectors, time.perf_counter() - start
