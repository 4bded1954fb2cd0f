"""Records what transformers computes for a small model, so that the tests need no PyTorch.

    PYTHON -m tests.families.record NAME '{"model_type": "gpt2", ...}'    # a new recording
    PYTHON -m tests.families.record                                       # all of them again

PYTHON needs torch and transformers. The config gets small sizes where it gives none, and is otherwise kept as
it is, so a key that it leaves out tests the family's default. The weights are a function of each tensor's
name.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

RECORDINGS = Path(__file__).parent / "recordings"
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 272}
# Under the byte tokenizer, one sample of 72 tokens: more than generation reads at once.
TEXT = "Each rank gathers a block's weights, multiplies, and lets them go again."
TOKENS = [256, *TEXT.encode()]
KEPT_LOGITS = 4
RATE = 3e-3
AUX_LOSS_WEIGHT = 0.5


def tensor_of(name, shape):
    """Exact in bfloat16. tests/gradients/recordings.cc has the same formula."""
    key = 0
    for byte in name.encode():
        key = (key * 31 + byte) % 2**32
    bits = (np.arange(np.prod(shape), dtype=np.uint32) + np.uint32(key)) * np.uint32(2654435761)
    bits = (bits ^ (bits >> 15)) * np.uint32(2246822519)
    values = ((bits >> 24).astype(np.float32) - 128) / (128 if len(shape) == 1 else 256)
    return values.reshape(shape)


def write_model(folder, config, shapes):
    """Returns the tensors."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    tensors = {name: tensor_of(name, shape) for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return tensors


def balanced_steps(model, tokens):
    """Three steps of Adam on the one sample, with the balance loss as docs/experts.md defines it."""
    import torch

    optimizer = torch.optim.Adam(model.parameters(), RATE, betas=(0.9, 0.95))
    steps = []
    for _ in range(3):
        result = model(tokens[:, :-1], output_router_logits=True)
        terms = []
        for logits in result.router_logits:
            probabilities = logits.softmax(-1)
            chosen = probabilities.topk(model.config.num_experts_per_tok).indices.flatten()
            shares = torch.bincount(chosen, minlength=logits.shape[-1]).double() / len(chosen)
            terms.append(len(shares) * (shares * probabilities.mean(0)).sum())
        aux_loss = torch.stack(terms).mean()
        loss = torch.nn.functional.cross_entropy(result.logits[0], tokens[0, 1:])
        (loss + AUX_LOSS_WEIGHT * aux_loss).backward()
        norm = torch.nn.utils.get_total_norm([each.grad for each in model.parameters()])
        values = {"loss": loss, "aux_loss": aux_loss, "grad_norm": norm}
        steps.append({key: round(value.item(), 7) for key, value in values.items()})
        optimizer.step()
        optimizer.zero_grad()
    return steps


def record(name, config):
    import torch
    import transformers

    with tempfile.TemporaryDirectory() as work:
        folder = Path(work)
        (folder / "config.json").write_text(json.dumps(config))
        kind = transformers.AutoModelForCausalLM
        kind.from_config(transformers.AutoConfig.from_pretrained(folder)).save_pretrained(folder)
        with safe_open(folder / "model.safetensors", "np") as saved:
            shapes = {key: saved.get_slice(key).get_shape() for key in saved.keys()}  # noqa: SIM118
        write_model(folder, config, shapes)
        is_sparse = any(".experts." in key for key in shapes)
        options = {"experts_implementation": "eager"} if is_sparse else {}
        model = kind.from_pretrained(folder, dtype=torch.float64, **options).eval()
        tokens = torch.tensor([TOKENS])
        with torch.no_grad():
            logits = model(tokens[:, :-1]).logits[0]
    recording = {
        "transformers": transformers.__version__,
        "config": config,
        "shapes": shapes,
        "tokens": TOKENS,
        "loss": round(torch.nn.functional.cross_entropy(logits, tokens[0, 1:]).item(), 7),
        "first_logits": logits[:, :KEPT_LOGITS].numpy().round(6).tolist(),
    }
    if is_sparse:
        recording["steps"] = balanced_steps(model, tokens)
    lines = [f'"{key}": {json.dumps(value)}' for key, value in recording.items()]
    (RECORDINGS / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    if len(sys.argv) == 1:
        for path in sorted(RECORDINGS.glob("*.json")):
            record(path.stem, json.loads(path.read_text())["config"])
    else:
        record(sys.argv[1], SIZES | json.loads(sys.argv[2]))


if __name__ == "__main__":
    main()
