"""Llama in float64, with the tensor names and conventions of a Hugging Face folder."""

import numpy as np


def weight_shapes(config):
    dim, ffn, vocabulary = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    query = config["num_attention_heads"] * config["head_dim"]
    key = config["num_key_value_heads"] * config["head_dim"]
    block = {
        "input_layernorm": (dim,),
        "self_attn.q_proj": (query, dim),
        "self_attn.k_proj": (key, dim),
        "self_attn.v_proj": (key, dim),
        "self_attn.o_proj": (dim, query),
        "post_attention_layernorm": (dim,),
        "mlp.gate_proj": (ffn, dim),
        "mlp.up_proj": (ffn, dim),
        "mlp.down_proj": (dim, ffn),
    }
    shapes = {"model.embed_tokens": (vocabulary, dim), "model.norm": (dim,)}
    for layer in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in block.items()}
    if not config["tie_word_embeddings"]:
        shapes["lm_head"] = (vocabulary, dim)
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def rope_frequencies(config):
    frequencies = config["rope_theta"] ** -(np.arange(0, config["head_dim"], 2) / config["head_dim"])
    scaling = config["rope_scaling"]
    if not scaling:
        return frequencies
    # Llama 3.1 slows the frequencies that turn few times within the original context.
    turns = frequencies * scaling["original_max_position_embeddings"] / (2 * np.pi)
    kept = np.interp(turns, [scaling["low_freq_factor"], scaling["high_freq_factor"]], [0, 1])
    return frequencies * (kept + (1 - kept) / scaling["factor"])


def rotate(heads, config):
    """Element i of a head is paired with element i of its second half."""
    real, imaginary = np.split(heads, 2, axis=-1)
    angles = np.outer(np.arange(heads.shape[-2]), rope_frequencies(config))
    turned = (real + 1j * imaginary) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag], axis=-1)


def log_softmax(x):
    shifted = x - x.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def attend(query, key, value, config):
    batch, length, _ = query.shape
    query, key, value = (
        x.reshape(batch, length, -1, config["head_dim"]).swapaxes(1, 2) for x in (query, key, value)
    )
    key, value = (np.repeat(x, query.shape[1] // x.shape[1], axis=1) for x in (key, value))
    scores = rotate(query, config) @ rotate(key, config).swapaxes(2, 3) / np.sqrt(config["head_dim"])
    attention = np.exp(log_softmax(np.where(np.tri(length, dtype=bool), scores, -np.inf)))
    return (attention @ value).swapaxes(1, 2).reshape(batch, length, -1)


def logits(config, weights, tokens):
    """`tokens` has a row of ids per sequence."""

    def weight(name):
        return weights[f"{name}.weight"].astype(np.float64)

    def norm(x, name):
        return weight(name) * x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + config["rms_norm_eps"])

    x = weight("model.embed_tokens")[tokens]
    for layer in range(config["num_hidden_layers"]):
        block = f"model.layers.{layer}"
        h = norm(x, f"{block}.input_layernorm")
        query, key, value = (h @ weight(f"{block}.self_attn.{name}_proj").T for name in "qkv")
        x = x + attend(query, key, value, config) @ weight(f"{block}.self_attn.o_proj").T
        h = norm(x, f"{block}.post_attention_layernorm")
        gate, up = (h @ weight(f"{block}.mlp.{name}_proj").T for name in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ weight(f"{block}.mlp.down_proj").T
    output = weight("model.embed_tokens" if config["tie_word_embeddings"] else "lm_head")
    return norm(x, "model.norm") @ output.T


def loss(config, weights, samples):
    """`samples` has a row of ids per sequence. Inputs are all but the last, labels all but the first."""
    predicted = log_softmax(logits(config, weights, samples[:, :-1]))
    return -np.take_along_axis(predicted, samples[:, 1:, None], axis=-1).mean()
