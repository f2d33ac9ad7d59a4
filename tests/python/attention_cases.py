"""Draws problems for `attile.attention`, and holds its answers to the oracle's."""

import random

import attile
import oracle
import torch
from support import assert_accurate, largest

DIFFERENTIABLE = "q", "k", "v", "bias", "sinks"
HOW = "deterministic", "splits", "tile", "seed"
E4M3 = torch.float8_e4m3fn


def with_leaves(arguments, precision=None):
    """A copy of `arguments` in which all that has a gradient is a fresh leaf; and those leaves."""
    leaves = []

    def leaf(x):
        if not (torch.is_tensor(x) and x.is_floating_point()):
            return x
        wanted = precision if precision == torch.float64 else x.dtype
        leaves.append(x.detach().to(wanted).requires_grad_())
        return leaves[-1]

    copy = arguments | {name: leaf(arguments[name]) for name in DIFFERENTIABLE if name in arguments}
    if "score_args" in arguments:
        copy["score_args"] = tuple(map(leaf, arguments["score_args"]))
    return copy, leaves


def for_oracle(arguments):
    plain = {name: value for name, value in arguments.items() if name not in HOW}
    wide = torch.bfloat16 if arguments["q"].dtype == E4M3 else arguments["q"].dtype
    for name in "qkv":
        if plain[name].dtype == E4M3:
            scale = torch.as_tensor(plain.pop(f"{name}_scale", 1.0), device=plain[name].device)
            axes = 2 if arguments.get("layout") == "bhsd" else 1
            plain[name] = (plain[name].float() * scale.view(-1, *[1] * axes)).to(wide)
    if arguments.get("dropout"):
        q, k, layout = arguments["q"], arguments["k"], arguments.get("layout", "bshd")
        sizes = dict(zip(layout.replace("t", "s"), q.shape, strict=True))
        batch = len(arguments["cu_seqlens_q"]) - 1 if layout == "thd" else sizes["b"]
        paged = "page_table" in arguments
        keys = int(arguments["kv_lengths"].max()) if paged else k.shape[layout.replace("t", "s").index("s")]
        shape = batch, sizes["h"], sizes["s"], keys
        plain["dropout_keep"] = attile.dropout_mask(*shape, arguments["dropout"], arguments["seed"], q)
    return plain


def check(backend, q, k, v, *, dout=None, through_lse=False, gradients=True, **options):
    """Checks the output, the lse and every gradient by the accuracy rule, and returns the output and the gradients."""
    arguments = {"q": q, "k": k, "v": v} | options
    gradients = gradients and "page_table" not in options and k.dtype != E4M3
    with backend.active():
        own, leaves = with_leaves(arguments) if gradients else (arguments, [])
        results = attile.attention(**own, return_lse=True)
        upstream = [torch.randn_like(results[0]) if dout is None else dout, torch.randn_like(results[1])]

        def differentiate(results, leaves):
            pairs = [(x, up.to(x.dtype)) for x, up in zip(results, upstream, strict=True) if x.requires_grad]
            if not gradients or not pairs:
                return [torch.zeros_like(leaf) for leaf in leaves] * gradients
            outputs, seeds = zip(*pairs[: 1 + through_lse], strict=True)
            return torch.autograd.grad(outputs, leaves, seeds, allow_unused=True, materialize_grads=True)

        actual = [*results, *differentiate(results, leaves)]

    expected, plain = [], for_oracle(arguments)
    for precision in torch.float64, plain["q"].dtype:
        own, leaves = with_leaves(plain, precision)
        with q.device:
            results = oracle.attention(**own, return_lse=True, precision=precision)
        expected.append([*results, *differentiate(results, leaves)])

    scale = max(map(largest, expected[0][2:5]), default=0)
    names = ["out", "lse", "dq", "dk", "dv", *["a further gradient"] * len(actual)]
    for name, mine, truth, plain in zip(names, actual, *expected, strict=False):
        rule = {"factor": 3, "scale": max(scale, largest(truth)), "dtype": q.dtype} if name[0] in "da" else {}
        assert_accurate(mine, truth, plain, label=name, **rule)
    return actual[0].detach(), *actual[2:]


def relative(s, b, h, i, j, table, weight):
    return s * weight + table[h, (i - j) % 16]


def curved(s, b, h, i, j):
    return s / (1 + s * s / 50) + (b + h - j % 3) * 0.125


def prefix_or_causal(b, h, i, j, prefix):
    return (j < prefix[b]) | (j <= i)


def striped(b, h, i, j, period):
    return (i // period + j // period + h) % 3 != 0


class Draw:
    """One seeded problem. Memory that must not be read holds NaN."""

    def __init__(self, backend, seed):
        self.backend, self.random = backend, random.Random(seed)
        torch.manual_seed(seed)
        pick = self.random.choice
        self.dtype = pick([torch.bfloat16, torch.bfloat16, torch.float16, torch.float32])
        self.layout = pick(["bshd", "bshd", "bhsd", "sbhd", "thd", "thd"])
        self.batch, self.kv_heads = pick([1, 2, 3]), pick([1, 2])
        self.heads = self.kv_heads * pick([1, 1, 2, 3, 5])
        self.dim = pick([1, 8, 33, 40, 64, 64, 64, 72, 96, 128, 128, 192, 256])
        self.value_dim = pick([self.dim] * 4 + [5, 64, 128])
        self.queries, self.keys = pick([1, 1, 3, 17, 64, 65, 127, 130, 200]), pick([1, 9, 64, 127, 129, 200, 290])
        self.paged = self.chance(0.15)
        self.arguments = {"layout": self.layout}
        self.draw_tensors()
        self.draw_visibility()
        self.draw_scores()
        self.draw_how()

    def chance(self, probability):
        return self.random.random() < probability

    def maybe(self, probability, **options):
        if self.chance(probability):
            self.arguments.update(options)

    def integers(self, values):
        return self.backend.tensor(values, self.random.choice([torch.int32, torch.int32, torch.int64]))

    def lengths(self, most):
        return [self.random.choice([0, most, *[self.random.randint(0, most)] * 4]) for _ in range(self.batch)]

    def strided(self, x):
        """The same values, laid out in one of the ways that callers have."""
        way = self.random.choice(["dense"] * 5 + ["fused", "shifted", "permuted"])
        if way == "fused":
            return torch.stack([x, x * torch.nan], -3)[..., 0, :, :]
        if way == "shifted":
            return torch.cat([x[..., :1] * torch.nan, x], -1)[..., 1:]
        return x.transpose(1, -1).contiguous().transpose(1, -1) if way == "permuted" else x.contiguous()

    def sequences(self, name, most, shapes):
        """A tensor for each (heads, dim) of `shapes`, with `name`'s lengths or starts among the arguments."""
        packed = self.layout == "thd"
        rooms = self.lengths(most) if packed else [most] * self.batch
        lengths = rooms
        if self.chance(0.35):
            lengths = [min(pair) for pair in zip(rooms, self.lengths(most), strict=True)]
            self.arguments[f"{name}_lengths"] = self.integers(lengths)
        before, after = self.random.choice([(0, 0), (0, 0), (3, 20)]) if packed else (0, 0)
        real = [i < length for room, length in zip(rooms, lengths, strict=True) for i in range(room)]
        real = self.backend.tensor([False] * before + real + [False] * after, torch.bool)
        self.arguments[f"{name}_tokens"] = (len(real),) if packed else (self.batch, most)
        tensors = [self.backend.random(len(real), *shape, dtype=self.dtype) for shape in shapes]
        tensors = [x.masked_fill(~real[:, None, None], torch.nan) for x in tensors]
        if packed:
            self.arguments[f"cu_seqlens_{name}"] = self.integers(
                [before + sum(rooms[:b]) for b in range(self.batch + 1)]
            )
        else:
            tensors = [x.unflatten(0, (self.batch, most)).permute(*map("bshd".index, self.layout)) for x in tensors]
        return [self.strided(x) for x in tensors]

    def pools(self, shapes):
        page = self.random.choice([1, 7, 16, 48, 64, 256])
        each, lengths = -(-self.keys // page), self.lengths(self.keys)
        table = torch.randperm(self.batch * each + 2)[2:].view(self.batch, each)
        real = torch.zeros(self.batch * each + 2, page, dtype=torch.bool)
        real[table] = torch.arange(each * page).view(each, page) < torch.tensor(lengths)[:, None, None]
        table[~real[table][:, :, 0]] = -1
        self.arguments |= {"page_table": self.integers(table.tolist()), "kv_lengths": self.integers(lengths)}
        self.arguments["kv_tokens"] = self.batch, each * page
        pools = [self.backend.random(*real.shape, *shape, dtype=self.dtype) for shape in shapes]
        pools = [x.masked_fill(~real.to(x.device)[:, :, None, None], torch.nan) for x in pools]
        return [self.strided(x.transpose(1, 2) if self.layout == "bhsd" else x) for x in pools]

    def draw_tensors(self):
        q, dout = self.sequences("q", self.queries, [(self.heads, self.dim), (self.heads, self.value_dim)])
        shapes = (self.kv_heads, self.dim), (self.kv_heads, self.value_dim)
        k, v = self.pools(shapes) if self.paged else self.sequences("kv", self.keys, shapes)
        if self.value_dim <= self.dim and self.chance(0.1):
            v = k[..., : self.value_dim]
        self.arguments |= {"q": q, "k": k, "v": v, "dout": dout, "through_lse": self.chance(0.3)}

    def pair_shape(self):
        shape = [self.random.choice([1, size, size]) for size in (self.batch, self.heads, self.queries, self.keys)]
        return shape[self.random.choice([0, 0, 1, 2]) :]

    def draw_visibility(self):
        pick, device = self.random.choice, self.backend.device
        self.maybe(0.45, causal=True)
        self.maybe(0.25, window=(pick([None, 0, 5, 70, 10**6]), pick([None, 0, 3, 100])))
        self.maybe(0.25, offset=pick([0, -7, 40, self.integers([pick([-3, 0, 50]) for _ in range(self.batch)])]))
        low = torch.randint(-2, self.keys, (*pick([(), (self.batch,)]), self.queries))
        self.maybe(0.12, key_ranges=self.integers(torch.stack([low, low + torch.randint_like(low, 150)], -1).tolist()))
        shapes = [self.arguments.pop(f"{name}_tokens") for name in ("q", "kv")]
        segments = [torch.randint(3, shape).sort().values.int().to(device) for shape in shapes]
        self.maybe(0.15, q_segments=segments[0], kv_segments=segments[1])
        self.maybe(0.2, mask=(torch.rand(self.pair_shape()) < pick([0.02, 0.7, 0.95])).to(device))
        keep, extra = pick([(prefix_or_causal, self.integers(self.lengths(self.keys))), (striped, pick([1, 50]))])
        self.maybe(0.15, keep=keep, keep_args=(extra,))

    def draw_scores(self):
        pick, normal = self.random.choice, self.backend.random
        self.maybe(0.3, scale=pick([0.0, -0.1, 0.05, 1.5 * self.dim**-0.5]))
        bias = normal(*self.pair_shape(), dtype=pick([self.dtype, torch.float32]))
        bias_at = pick(["before_scale", "after_scale", "after_cap"])
        self.maybe(0.3, bias=bias.masked_fill(bias < pick([-9, -1]), -torch.inf), bias_at=bias_at)
        self.maybe(0.2, softcap=pick([2.0, 30.0]))
        self.maybe(0.15, alibi_slopes=normal(*pick([(), (self.batch,)]), self.heads).abs() / 16)
        self.maybe(0.2, sinks=normal(self.heads, dtype=pick([self.dtype, torch.float32])) * 2)
        score, extras = pick([(relative, (normal(self.heads, 16), 0.75)), (curved, ())])
        self.maybe(0.18, score=score, score_args=extras)
        self.maybe(0.2, dropout=pick([0.1, 0.5]), seed=pick([self.random.getrandbits(62), self.integers([5, 9])]))

    def draw_how(self):
        pick = self.random.choice
        self.maybe(0.2, deterministic=True)
        self.maybe(0.2, splits=pick([1, 2, 5]))
        self.maybe(0.15, tile=pick([(64, 64), (128, 32), (64, 48), (24, 40)]))

    def narrowed(self):
        """The arguments with k and v, and perhaps q, in e4m3. The scales are powers of two, so the oracle is exact."""
        arguments, pick = dict(self.arguments), self.random.choice
        for name in "qkv" if self.dtype == torch.bfloat16 and self.chance(0.4) else "kv":
            x = arguments[name]
            arguments[name] = torch.empty_strided(x.shape, x.stride(), dtype=E4M3, device=x.device).copy_(x)
            each = [pick([0.25, 0.5, 2.0]) for _ in range(self.heads if name == "q" else self.kv_heads)]
            if self.chance(0.7):
                arguments[f"{name}_scale"] = pick([0.5, self.backend.tensor(each)])
        if self.arguments["v"].data_ptr() == self.arguments["k"].data_ptr():
            arguments["v"] = arguments["k"][..., : arguments["v"].shape[-1]]
        return arguments
