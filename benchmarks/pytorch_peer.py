"""Trains Llama 3 in PyTorch the way torchtitan does, to compare speed and memory with `titan train`.

It uses FSDP2, fused AdamW, and with --training.compile torch.compile on each block and on the loss. Tokens
are random. Float8 follows torchao's tensorwise recipe, without its float8
all-gather. The flags and metrics.jsonl are titan's, so one line serves both:

    python benchmarks/pytorch_peer.py --ranks=2 --job.device=cpu --model.flavor=debugmodel --training.compile
"""

import argparse
import dataclasses
import json
import os
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

NORM_EPS = 1e-5
ROPE_THETA = 500_000


@dataclasses.dataclass(frozen=True)
class Shape:
    dim: int
    n_layers: int
    n_heads: int
    n_kv_heads: int
    ffn_dim: int
    vocab_size: int
    tie_embeddings: bool = False

    @property
    def head_dim(self) -> int:
        return self.dim // self.n_heads


FLAVORS = {
    "debugmodel": Shape(256, 8, 16, 16, 768, 272),
    "1B": Shape(2048, 16, 32, 8, 8192, 128256, tie_embeddings=True),
    "8B": Shape(4096, 32, 32, 8, 14336, 128256),
}
SIZES = ("dim", "n_layers", "n_heads", "n_kv_heads", "ffn_dim", "vocab_size")


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """RoPE in real arithmetic, which the compiler can fuse."""
    even, odd = x.float().unflatten(-1, (-1, 2)).unbind(-1)
    return torch.stack((even * cos - odd * sin, even * sin + odd * cos), -1).flatten(-2).type_as(x)


def quantize(x: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The 8-bit values, and the factor that restores them."""
    largest = torch.finfo(dtype).max
    scale = (largest / x.abs().max().double().clamp(min=1e-12)).float()
    return (x.float() * scale).clamp(-largest, largest).to(dtype), scale.reciprocal()


def scaled_product(a: Tensor, a_dtype: torch.dtype, b: Tensor, fast: bool = False) -> Tensor:
    """a @ b, with both made contiguous along the inner dimension. The compiler merges repeated casts."""
    (a8, a_factor), (b8, b_factor) = quantize(a, a_dtype), quantize(b, torch.float8_e4m3fn)
    a8, b8 = a8.contiguous(), b8.t().contiguous().t()
    return torch._scaled_mm(a8, b8, a_factor, b_factor, out_dtype=a.dtype, use_fast_accum=fast)


class Float8Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return scaled_product(x, torch.float8_e4m3fn, weight.t(), fast=True)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        (x, weight), (gradient,) = ctx.saved_tensors, gradients
        return (
            scaled_product(gradient, torch.float8_e5m2, weight),
            scaled_product(gradient.t(), torch.float8_e5m2, x),
        )


class Float8Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        product: Callable[[Tensor, Tensor], Tensor] = Float8Product.apply
        return product(x.flatten(0, -2), self.weight).view(*x.shape[:-1], -1)


class Block(nn.Module):
    def __init__(self, shape: Shape, linear: type[nn.Linear]):
        super().__init__()
        self.head_dim = shape.head_dim
        kv_dim = shape.n_kv_heads * shape.head_dim
        self.attention_norm = nn.RMSNorm(shape.dim, NORM_EPS)
        self.wq = linear(shape.dim, shape.dim, bias=False)
        self.wk = linear(shape.dim, kv_dim, bias=False)
        self.wv = linear(shape.dim, kv_dim, bias=False)
        self.wo = linear(shape.dim, shape.dim, bias=False)
        self.ffn_norm = nn.RMSNorm(shape.dim, NORM_EPS)
        self.w1 = linear(shape.dim, shape.ffn_dim, bias=False)
        self.w2 = linear(shape.ffn_dim, shape.dim, bias=False)
        self.w3 = linear(shape.dim, shape.ffn_dim, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        h = self.attention_norm(x)
        q, k, v = (w(h).unflatten(-1, (-1, self.head_dim)) for w in (self.wq, self.wk, self.wv))
        q, k, v = (t.transpose(1, 2) for t in (rotate(q, cos, sin), rotate(k, cos, sin), v))
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.wo(attended.transpose(1, 2).flatten(2))
        h = self.ffn_norm(x)
        out: Tensor = x + self.w2(functional.silu(self.w1(h)) * self.w3(h))
        return out


class Llama(nn.Module):
    def __init__(self, shape: Shape, seq_len: int, linear: type[nn.Linear], recomputes: bool):
        super().__init__()
        self.recomputes = recomputes
        self.embeddings = nn.Embedding(shape.vocab_size, shape.dim)
        self.blocks = nn.ModuleList(Block(shape, linear) for _ in range(shape.n_layers))
        self.norm = nn.RMSNorm(shape.dim, NORM_EPS)
        self.output = nn.Linear(shape.dim, shape.vocab_size, bias=False)
        if shape.tie_embeddings:
            self.embeddings.weight = self.output.weight
        frequencies = ROPE_THETA ** (-torch.arange(0, shape.head_dim, 2).float() / shape.head_dim)
        angles = torch.outer(torch.arange(seq_len), frequencies).unsqueeze(1)
        self.cos, self.sin = angles.cos(), angles.sin()

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embeddings(tokens)
        for block in self.blocks:
            if self.recomputes:
                x = checkpoint(block, x, self.cos, self.sin, use_reentrant=False)
            else:
                x = block(x, self.cos, self.sin)
        logits: Tensor = self.output(self.norm(x))
        return logits


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())


def build_model(options: dict[str, Any], device: torch.device) -> Llama:
    overrides = {size: options[f"model.{size}"] for size in SIZES if options[f"model.{size}"]}
    torch.manual_seed(0)
    shape = dataclasses.replace(FLAVORS[options["model.flavor"]], **overrides)
    linear = Float8Linear if options["float8.enable_float8_linear"] else nn.Linear
    stored_dtype = getattr(torch, options["training.dtype"])
    torch.set_default_dtype(stored_dtype)
    with device:
        model = Llama(
            shape, options["training.seq_len"], linear, options["activation_checkpoint.mode"] == "full"
        )
    torch.set_default_dtype(torch.float32)
    if options["training.compile"]:
        for block in model.blocks:
            block.compile(fullgraph=True)
    dtype = getattr(torch, options["training.mixed_precision_param"])
    if options["ranks"] > 1 or dtype != stored_dtype:  # otherwise FSDP2 would only add copies
        mesh = init_device_mesh(device.type, (options["ranks"],))
        policy = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
        for unit in (*model.blocks, model):
            reshard = options["ranks"] > 1 and unit not in (model, model.blocks[-1])
            fully_shard(unit, mesh=mesh, mp_policy=policy, reshard_after_forward=reshard)
    return model


def peak_memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.max_memory_reserved())
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def train(options: dict[str, Any], device: torch.device, log: Callable[[dict[str, float]], None]) -> None:
    model = build_model(options, device)
    loss_of = torch.compile(cross_entropy) if options["training.compile"] else cross_entropy
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, (0.9, 0.95), weight_decay=0.1, fused=True)
    batch, seq_len, steps = (options[f"training.{name}"] for name in ("batch_size", "seq_len", "steps"))
    passes = max(1, options["training.global_batch_size"] // (batch * options["ranks"]))
    torch.manual_seed(distributed.get_rank())
    logged_step, logged_time = 0, time.perf_counter()
    for step in range(1, steps + 1):
        for _ in range(passes):
            tokens = torch.randint(model.embeddings.num_embeddings, (batch, seq_len + 1), device=device)
            loss = loss_of(model(tokens[:, :-1]), tokens[:, 1:])
            torch.autograd.backward(loss / passes)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        if step in (1, steps) or step % options["metrics.log_freq"] == 0:
            value = loss.item()  # waits for the whole step
            now = time.perf_counter()
            rate = (step - logged_step) * options["ranks"] * passes * batch * seq_len / (now - logged_time)
            memory = peak_memory_bytes(device)
            log({"step": step, "loss": value, "tokens_per_second": rate, "peak_memory_bytes": memory})
            logged_step, logged_time = step, now


def run_rank(rank: int, options: dict[str, Any], rendezvous: str) -> None:
    ranks = options["ranks"]
    on_gpu = options["job.device"] == "cuda"
    device = torch.device("cuda", rank) if on_gpu else torch.device("cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // ranks))
    distributed.init_process_group("nccl" if on_gpu else "gloo", rendezvous, rank=rank, world_size=ranks)
    lines: list[str] = []

    def log(metrics: dict[str, float]) -> None:
        if rank == 0:
            lines.append(json.dumps(metrics) + "\n")
            print(lines[-1], end="", flush=True)
            (options["job.dump_folder"] / "metrics.jsonl").write_text("".join(lines))

    train(options, device, log)
    distributed.destroy_process_group()


def parse_options() -> dict[str, Any]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--ranks", type=int, default=1, help="processes on this host")
    parser.add_argument("--job.device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--job.dump_folder", type=Path, default=Path("outputs/pytorch"))
    parser.add_argument("--model.flavor", choices=FLAVORS, default="debugmodel")
    for size in SIZES:
        parser.add_argument(f"--model.{size}", type=int)
    parser.add_argument("--training.batch_size", type=int, default=8)
    parser.add_argument("--training.global_batch_size", type=int, default=0)
    parser.add_argument("--training.seq_len", type=int, default=2048)
    parser.add_argument("--training.steps", type=int, default=20)
    parser.add_argument(
        "--training.mixed_precision_param", choices=("bfloat16", "float32"), default="bfloat16"
    )
    parser.add_argument("--training.dtype", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--activation_checkpoint.mode", choices=("none", "full"), default="none")
    parser.add_argument("--training.compile", action="store_true")
    parser.add_argument("--float8.enable_float8_linear", action="store_true")
    parser.add_argument("--metrics.log_freq", type=int, default=10)
    return vars(parser.parse_args())


def main() -> None:
    options = parse_options()
    options["job.dump_folder"].mkdir(parents=True, exist_ok=True)
    print(f"PyTorch {torch.__version__}", flush=True)
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(variable, "lo")
    with tempfile.TemporaryDirectory() as folder:
        rendezvous = f"file://{folder}/store"
        if options["ranks"] == 1:
            run_rank(0, options, rendezvous)
        else:
            torch.multiprocessing.spawn(run_rank, (options, rendezvous), options["ranks"])


if __name__ == "__main__":
    main()
