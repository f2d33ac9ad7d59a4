"""Draws the source of a random kernel. A comment on each parameter says what to call it with."""

import math
import random
from contextlib import contextmanager
from typing import NamedTuple

FLOATS = ["f32", "f32", "bf16", "f16"]
NUMBERS = [*FLOATS, "i32", "i32", "i64"]
STORED = [*NUMBERS, *FLOATS, "i8", "bool", "f8e4m3", "f8e5m2"]
EVEN_SIZES = [16, 16, 32, 32, 64, 64, 64, 128, 128, 192, 256]
ODD_SIZES = [1, 1, 2, 3, 5, 7, 8, 8, 12, 17, 24, 33, 40, 48, 65, 72, 80, 96, 100, 130, 160, 264]
MOST_ELEMENTS = 128 * 192
# A right operand must fit in shared memory, however much its short axis is padded.
LONGEST_OPERAND = 640
ON_BITS = ["//", "%", "&", "|", "^", "<<", ">>"]
ON_INDICES = ["+", "-", "-", "*", "&", "|", "^", "//", "%"]


class Index(NamedTuple):
    """A range of `size` positions, or with no size a scalar. It stays in [0, extent)."""

    text: str
    extent: int
    size: int | None = None


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick, self.between = self.random.choice, self.random.randint
        self.parameters, self.lines, self.indent, self.count = [], [], 1, 0
        # What is in scope: (name, shape, type) of tiles, indices, and (name, extents, type) of readable tensors.
        self.tiles, self.indices, self.tensors = [], [], []
        # How likely each choice is to be one that no tuned kernel makes. Few enough must be, to reach the fast routes.
        self.oddness = self.pick([0.02, 0.1, 0.3, 1, 1])
        self.has_dots = self.chance(0.7) or self.oddness < 0.1
        self.sizes = [self.pick(ODD_SIZES if self.oddly(0.7) else EVEN_SIZES) for _ in "mnk"]
        if not self.oddly(5):
            self.sizes[0] = self.pick([64, 128, 128, 128, 192])
        for _ in range(self.pick([1, 1, 1, 1, 1, 2])):
            self.launch()
        self.source = "\n".join(["@kernel", "def case(", *self.parameters, "):", *self.lines, ""])

    def chance(self, probability):
        return self.random.random() < probability

    def oddly(self, probability):
        return self.chance(probability * self.oddness)

    def one_of(self, *weighted):
        """Calls one of the functions, each of which follows its weight."""
        return self.random.choices(weighted[1::2], weighted[::2])[0]()

    def name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def emit(self, line):
        self.lines.append("    " * self.indent + line)

    @contextmanager
    def block(self, header, *indices):
        self.emit(header)
        outer = self.tiles, self.indices
        self.tiles, self.indices, self.indent = [*self.tiles], [*self.indices, *indices], self.indent + 1
        yield
        self.tiles, self.indices = outer
        self.indent -= 1

    def let(self, text, shape, dtype):
        name = self.name("t")
        self.emit(f"{name} = {text}  # {shape}, {dtype}")
        self.tiles.append((name, shape, dtype))
        return name

    def shape(self, rank=None):
        rank = self.pick([0, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 3]) if rank is None else rank
        shape = [self.pick(self.sizes) for _ in range(rank)]
        while math.prod(shape) > MOST_ELEMENTS // (4 if rank > 2 else 1):
            shape[self.random.randrange(rank)] = self.pick([2, 3, 4, 16, 64])
        return tuple(shape)

    def size_beside(self, *shapes):
        """A size for one more axis of each of `shapes`."""
        most = MOST_ELEMENTS // max(math.prod(shape) * (4 if len(shape) > 1 else 1) for shape in shapes)
        return self.pick([size for size in self.sizes if size <= most] or [max(1, min(most, 16))])

    # Tensors and indices.

    def parameter(self, extents, dtype, values="", is_written=False):
        name = self.name("y" if is_written else "x")
        strides = ["dense", "padded", "offset", "transposed", "spaced", *["repeated"] * (not is_written)]
        strides = self.pick(strides if self.oddly(0.5) else ["padded", "dense"][: 1 + self.oddly(3)])
        values = values or self.pick(["small"] * 12 + ["real"] * 3 + ["wild"] * (not self.has_dots))
        self.parameters.append(f"    {name}{': InOut' * is_written},  # {tuple(extents)}, {dtype}, {strides}, {values}")
        return name

    def number(self, most):
        """A scalar in [0, most]."""
        value = self.between(0, most)

        def given():
            self.parameters.append(f"    {(name := self.name('n'))}: int,  # {value}")
            return name

        def loaded():
            at = self.scalar()
            return f"{self.parameter([at.extent], self.pick(['i32', 'i64']), f'below({most + 1})')}[{at.text}]"

        return self.one_of(
            *(3, lambda: str(value), 3, given),
            *(2 * (self.indent > 1), lambda: f"int({loaded()})"),
            *(2 * (self.indent > 1), lambda: f"({self.scalar().text} * {self.between(1, 40)} + {value}) % {most + 1}"),
            *(0.4 * (self.indent > 1), lambda: f"int({self.tile((), 'i32', 1)}) % {most + 1}"),
        )

    def scalar(self):
        found = [i if i.size is None else self.ordinal(i) for i in self.indices]
        return self.pick(found or [Index("0", 1)])

    def ordinal(self, tiles):
        return Index(f"({tiles.text}.start // {tiles.size})", tiles.extent // tiles.size + 1)

    def extent(self, size, most=3):
        return size * self.between(1, most) - (0 if self.chance(0.4) else self.random.randrange(size))

    def range(self, size, may_be_whole=False):
        found = [i for i in self.indices if i.size == size]
        if found and self.chance(0.8):
            chosen, by = self.pick(found[-2:]), self.pick([1, 8, 16])
            return (
                chosen
                if not self.oddly(0.2)
                else Index(f"({chosen.text} + {self.number(by)})", chosen.extent + by, size)
            )
        if may_be_whole and not self.oddly(0.4):
            return Index(":", size, size)
        extent = size + self.pick([0, 3, 16, size])
        stop = self.pick([extent, f"{extent} - {self.number(size)}"])
        return Index(f"span({self.number(extent - size)}, {size}{f', {stop}' * self.chance(0.6)})", extent, size)

    def along(self, text, axis, rank):
        return text if rank == 1 else f"{text}[{', '.join(':' if i == axis else 'None' for i in range(rank))}]"

    def scattered(self, shape, are_distinct):
        """An index tile for each axis of `shape`."""
        indices = []
        for axis, size in enumerate(shape):
            r = self.range(size)
            text = self.one_of(
                *(3, lambda r=r: f"{r.text}.index", 1, lambda r=r: f"({r.extent - 1} - {r.text}.index)"),
                *(2 * (not are_distinct), lambda r=r: f"({r.text}.index * {self.between(2, 9)} % {r.extent})"),
                *(3, lambda r=r: f"{self.parameter([r.extent], self.pick(['i32', 'i64']), 'shuffled')}[{r.text}]"),
            )
            text = self.along(text, axis, len(shape))
            indices.append(Index(text + (f".only({self.mask(shape)})" if self.chance(0.15) else ""), r.extent))
        self.random.shuffle(indices)
        return indices

    def picks_rows(self):
        return self.chance(0.1)

    def place(self, shape, scalars, are_distinct):
        """Indices for a tile of `shape`, with `scalars` among them."""
        is_scattered = shape and self.oddly(0.2)
        indices = self.scattered(shape, are_distinct) if is_scattered else [self.range(size, True) for size in shape]
        if len(shape) > 1 and self.picks_rows():
            indices = [*self.scattered(shape[:1], are_distinct), *(self.range(size, True) for size in shape[1:])]
        for scalar in scalars or [Index("0", 1)] * (not shape):
            indices.insert(self.between(0, max(0, len(indices) - 1 + self.oddly(0.2))), scalar)
        return indices

    def load(self, shape, dtype):
        indices = self.place(shape, [self.scalar() for _ in range(self.pick([0, 0, 1, 1, 2]))], False)
        while math.prod(i.extent for i in indices) > 1 << 19:
            indices = self.place(shape, [], False)
        extents = [i.extent for i in indices]
        known = [name for name, *rest in self.tensors if rest == [extents, dtype]]
        if known and self.chance(0.5):
            tensor = self.pick(known)
        elif self.chance(0.1) and indices[0].text != ":":
            start = self.name("s")
            self.emit(f"{start} = {self.number(9)}")
            tensor = f"{self.parameter([extents[0] + 9, *extents[1:]], dtype)}[{start} : {start} + {extents[0]}]"
        elif self.chance(0.05) and len(extents) > 1:
            order = self.random.sample(range(len(extents)), len(extents))
            tensor = self.parameter([extents[order.index(axis)] for axis in range(len(order))], dtype)
            tensor += f".permute{tuple(order)}"
        else:
            tensor = self.parameter(extents, dtype)
            self.tensors.append((tensor, extents, dtype))
        return f"{tensor}[{', '.join(i.text for i in indices)}]"

    def store(self, name, shape, dtype):
        """Writes to a new tensor, where no other grid point does, or adds to it atomically."""
        adds = dtype in NUMBERS and self.chance(0.15)
        indices = self.place(shape, [self.scalar()] * self.chance(0.3), not adds)
        for own in self.point:
            if not adds and own not in indices:
                indices.insert(0, self.ordinal(own) if own.size else own)
        if math.prod(i.extent for i in indices) > 1 << 20:
            indices = [self.ordinal(own) if own.size else own for own in self.point] + [Index(":", n) for n in shape]
        stored = self.pick(FLOATS) if dtype in FLOATS and self.chance(0.3) else dtype
        tensor = self.parameter([i.extent for i in indices], stored, "small", is_written=True)
        self.written.append((tensor, [i.extent for i in indices], stored))
        index = ", ".join(f"span(0, {i.extent})" if adds and i.text == ":" else i.text for i in indices)
        self.emit(f"atomic_add({tensor}, ({index},), {name})" if adds else f"{tensor}[{index}] = {name}")
        if not adds and self.chance(0.1):
            view = self.host_view(tensor, indices[0].extent) if self.chance(0.3) else tensor
            again = self.let(f"{view}[{index}]", shape, stored)
            self.emit(f"{tensor}[{index}] = {again}{'[::-1]' * bool(shape)}")
            if self.chance(0.3):
                self.store(again, shape, stored)

    def host_view(self, tensor, extent):
        """Another name for all of `tensor`, made before the grid."""
        name = self.name("v")
        self.lines.insert(0, f"    {name} = {tensor}[0:{extent}]")
        return name

    # Tiles.

    def tile(self, shape, dtype, depth):
        """The name of a tile, old or new."""
        known = [(name, its) for name, its_shape, its in self.tiles if its_shape == shape]
        if known and self.chance(0.3 if depth else 0.5):
            name, its = self.pick(known[-4:])
            return name if its == dtype else self.let(f"{name}.to({dtype})", shape, dtype)
        depth -= self.chance(0.2)
        return self.let(
            self.leaf(shape, dtype) if depth <= 0 else self.operation(shape, dtype, depth - 1), shape, dtype
        )

    def leaf(self, shape, dtype):
        return self.one_of(
            *(12, lambda: self.load(shape, dtype)),
            *(
                bool(shape),
                lambda: f"full({shape}, {self.between(0, 1) if dtype == 'bool' else self.between(-2, 3)}, {dtype})",
            ),
            *(bool(shape), lambda: f"broadcast_to({self.position(shape)} % 5, {shape}).to({dtype})"),
        )

    def position(self, shape, depth=2):
        """Integer arithmetic on indices, which broadcasts to `shape`."""
        axis = self.random.randrange(len(shape))
        if depth == 0 or self.chance(0.5):
            r = self.range(shape[axis])
            text = self.one_of(
                *(8, lambda: f"{r.text}.index", 1, lambda: f"arange({r.size})"),
                *(2, lambda: f"{self.parameter([r.extent], 'i32', self.pick(['rising', 'small']))}[{r.text}]"),
            )
            return self.along(text, axis, len(shape))
        a, constant = self.position(shape, depth - 1), self.pick([-64, -3, -1, 2, 3, 16, 50, 64])
        return self.one_of(
            *(3, lambda: f"({a} {self.pick('+-')} {self.number(100)})"),
            *(
                3,
                lambda: f"({a} {self.pick(ON_INDICES)} {self.position(shape, depth - 1)})",
            ),
            *(3, lambda: f"({a} {self.pick(['*', '//', '%', '&'])} {constant})"),
            *(1, lambda: f"({a} {self.pick(['<<', '>>'])} {self.pick([1, 4, 25])})", 1, lambda: f"abs({a})"),
            *(1, lambda: f"{self.pick(['minimum', 'maximum'])}({a}, {self.position(shape, 0)})"),
            *(1, lambda: f"where({self.mask(shape, 0)}, {a}, {constant})"),
        )

    def lookup(self, shape, dtype, keep=""):
        """What a table holds for each row and column of a matrix, and only where `keep`, if there is one."""
        rows, cols = (self.range(size) for size in shape)
        only = f".only({keep})" * bool(keep)
        i, j = (
            Index(f"{rows.text}.index[:, None]{only}", rows.extent),
            Index(f"{cols.text}.index[None, :]{only}", cols.extent),
        )
        gap, block, reach = f"{i.text} - {j.text}", self.pick([16, 50, 64, 128]), self.between(1, 99)
        blocks = [Index(f"{index.text} // {block}", index.extent // block + 1) for index in (i, j)]
        places = [Index(f"{index.text} % {block}", block) for index in (i, j)]
        diagonals = [
            Index(f"{gap} + {j.extent}", i.extent + j.extent),
            Index(f"minimum(abs({gap}), {reach})", reach + 1),
            Index(f"{places[0].text} - {places[1].text} + {block}", 2 * block),
        ]
        indices = self.pick([[i, j], [j, i], [i], [j], [self.pick(diagonals)], blocks, blocks, [i, blocks[1]]])
        indices = [self.scalar()] * self.chance(0.3) + indices
        table = self.parameter([index.extent for index in indices], dtype)
        return f"{table}[{', '.join(index.text for index in indices)}]"

    def mask(self, shape, depth=2):
        """A predicate on indices, which broadcasts to `shape`."""
        axis, order = self.random.randrange(len(shape)), self.pick(["<", "<=", ">", ">=", "<=", "==", "!="])
        return self.one_of(
            *(5, lambda: f"({self.position(shape)} {order} {self.position(shape)})"),
            *(1, lambda: f"({self.position(shape)} {order} {self.number(100)})"),
            *(1, lambda: self.along(f"{self.range(shape[axis]).text}.valid", axis, len(shape))),
            *(1, lambda: self.load(shape, "bool")),
            *(len(shape) == 2, lambda: self.lookup(shape, "bool")),
            *((len(shape) == 2) / 2, lambda: f"({self.lookup(shape, 'i32')} {order} 0)"),
            *(2 * depth, lambda: f"({self.mask(shape, depth - 1)} {self.pick('&&&|^')} {self.mask(shape, depth - 1)})"),
            *(depth / 2, lambda: f"(~{self.mask(shape, depth - 1)})"),
        )

    def operation(self, shape, dtype, depth):
        def convert():
            old = self.pick([*STORED, "f32", "f32", "f32", "f32"])
            return f"{self.tile(shape, old, depth + self.chance(0.5))}.to({dtype})"

        is_product = self.has_dots and len(shape) == 2 and max(shape) <= LONGEST_OPERAND
        return self.one_of(
            *(2 if dtype == "f32" else 5, convert),
            *(3 * bool(shape), lambda: self.movement(shape, dtype, depth)),
            *(6 * (not dtype.startswith("f8")), lambda: self.elementwise(shape, dtype, depth)),
            *(
                (5 if len(shape) < 2 else 1.5) * (dtype in (*NUMBERS, "bool")),
                lambda: self.reduction(shape, dtype, depth),
            ),
            *(
                dtype in NUMBERS and bool(shape),
                lambda: f"{self.tile(shape, dtype, depth)}.cumsum({self.random.randrange(len(shape))})",
            ),
            *(10 * (is_product and dtype == "f32"), lambda: self.product(shape, depth)),
            *(2 * (is_product and dtype != "f32"), lambda: f"({self.product(shape, depth)}).to({dtype})"),
        )

    def elementwise(self, shape, dtype, depth):
        def other(its=dtype):
            narrower = tuple(self.pick([1, size]) for size in shape)
            return self.one_of(
                *(5, lambda: self.tile(shape, its, depth), 3, lambda: self.tile(narrower, its, depth)),
                *(1, lambda: self.tile((), its, depth), 2 * (its != "bool"), lambda: str(self.between(-3, 5))),
            )

        def on_bits():
            sign, b = self.pick(ON_BITS), other()
            return f"{a} {sign} {7 if b == '0' and sign in ('//', '%') else b}"

        if dtype == "bool":
            its = self.pick(NUMBERS)
            return self.one_of(
                *(
                    3,
                    lambda: (
                        f"{self.tile(shape, its, depth)} {self.pick(['<', '<=', '>', '>=', '==', '!='])} {other(its)}"
                    ),
                ),
                *(2, lambda: f"{self.tile(shape, dtype, depth)} {self.pick('&|^')} {other()}"),
                *(2 * bool(shape), lambda: f"broadcast_to({self.mask(shape)}, {shape})"),
                *(
                    1,
                    lambda: f"~{self.tile(shape, dtype, depth)}",
                    0.2,
                    lambda: f"isnan({self.tile(shape, 'f32', depth)})",
                ),
            )
        a, is_float = self.tile(shape, dtype, depth), dtype in FLOATS
        functions = [
            "exp(minimum({}, 3))",
            "exp2(minimum({}, 3))",
            "tanh({})",
            "erf({})",
            "floor({})",
            "sin({})",
            "cos({})",
        ]
        functions += [f"{name}(abs({{}}) + 1)" for name in ("log", "log2", "sqrt", "rsqrt")]
        return self.one_of(
            *(6, lambda: f"{a} {self.pick('++-*')} {other()}", 1, lambda: self.pick(["-{}", "abs({})"]).format(a)),
            *(1, lambda: f"{self.pick(['minimum', 'maximum'])}({a}, {other()})"),
            *(2, lambda: f"where({self.mask(shape) if shape and self.chance(0.6) else other('bool')}, {a}, {other()})"),
            *(is_float, lambda: self.pick(functions).format(a), is_float / 2, lambda: f"{a} / (abs({other()}) + 1)"),
            *(4 * (not is_float), on_bits),
        )

    def reduction(self, shape, dtype, depth):
        kind = self.pick(["any", "all"] if dtype == "bool" else ["sum", "sum", "max", "min"])
        if not shape:
            return f"{self.tile(self.shape(self.pick([1, 2, 2, 3])), dtype, depth)}.{kind}()"
        if len(shape) == 2 and math.prod(shape) <= MOST_ELEMENTS // 4 and self.chance(0.5):
            axis, block = (
                self.between(0, 1),
                self.pick([n for n in (2, 3, 4, 16, 32) if n * math.prod(shape) <= MOST_ELEMENTS]),
            )
            whole = self.tile((shape[0] * block, shape[1]) if axis == 0 else (shape[0], shape[1] * block), dtype, depth)
            return f"{whole}.reshape({(*shape[: axis + 1], block, *shape[axis + 1 :])}).{kind}({axis + 1})"
        keeps = 1 in shape and self.chance(0.7)
        axis = shape.index(1) if keeps else self.between(0, len(shape))
        source = (*shape[:axis], self.size_beside(shape), *shape[axis + keeps :])
        return f"{self.tile(source, dtype, depth)}.{kind}({axis}{', keepdims=True' * keeps})"

    def movement(self, shape, dtype, depth):
        rank = len(shape)
        axis = self.random.randrange(rank)
        size = shape[axis]

        def resized(*sizes):
            return self.tile((*shape[:axis], *sizes, *shape[axis + 1 :]), dtype, depth)

        def permute():
            order = self.random.sample(range(rank), rank) if rank > 2 else [1, 0]
            return f"{self.tile(tuple(shape[order.index(i)] for i in range(rank)), dtype, depth)}.permute{tuple(order)}"

        def reshape():
            count = math.prod(shape)
            first = self.pick([n for n in (*self.sizes, 1, 2, 3, 4) if count % n == 0])
            inner = self.pick([n for n in (1, 2, 3, 4, 8, 16, 32) if size % n == 0])
            divided = (*shape[:axis], size // inner, inner, *shape[axis + 1 :])
            merged = (*shape[:axis], math.prod(shape[axis : axis + 2]), *shape[axis + 2 :])
            source = self.pick([(first, count // first), shape[::-1], (count,), *[merged if rank > 2 else divided] * 3])
            return f"{self.tile(source, dtype, depth + self.chance(0.6))}.reshape({shape})"

        def interleave():
            count = self.pick([n for n in (2, 2, 3, 4) if size % n == 0] or [1])
            parts = ", ".join(resized(size // count) for _ in range(count))
            return f"stack([{parts}], {axis + 1}).reshape({shape})"

        def part():
            step, start = self.pick([1, 1, 1, 2, 2, 4, -1]), self.pick([0, 0, 0, 1, 16, size])
            stop = start + size * abs(step)
            cut = f"{start}:{stop}:{step}" if step > 0 else f"{stop - 1}:{start - 1 if start else ''}:-1"
            return f"{resized(stop + self.pick([0, 0, 3, 16, -(step > 1)]))}[{':, ' * axis}{cut}]"

        def concat():
            first = self.pick([size // 2, size // 2, self.between(1, size - 1)])
            return f"concat(({resized(first)}, {resized(size - first)}), {axis})"

        has_room = math.prod(shape) <= MOST_ELEMENTS // 4 and rank < 3
        return self.one_of(
            *(4 * (rank > 1), permute, 2 * rank, reshape, 3 * has_room, part, 2 * (size > 1), concat),
            *(rank < 3, interleave),
            *(1, lambda: f"broadcast_to({resized(1)}, {shape})"),
            *(has_room, lambda: f"{resized(3, size)}[{':, ' * axis}{self.between(-3, 2)}]"),
            *(3 * (size <= 3 and rank > 1), lambda: f"stack([{', '.join(resized() for _ in range(size))}], {axis})"),
        )

    def operand_type(self):
        return self.pick(["f32", "f8e4m3", "f8e5m2"] if self.chance(0.15) or self.oddly(0.3) else ["bf16", "f16"])

    def operand(self, shape, dtype, depth):
        def pages():
            count = self.pick([n for n in (2, 3, 4) if stored[0] % n == 0] or [1])
            return f"concat([{', '.join(self.load((stored[0] // count, stored[1]), dtype) for _ in range(count))}], 0)"

        def part():
            top, left = self.pick([0, 0, 0, 8, 16, 64]), self.pick([0, 0, 32, 64, 64, 128])
            whole = self.load((top + stored[0], left + stored[1] + self.pick([0, 8, 16, 64])), dtype)
            return f"{whole}[{top}:, {left}:{left + stored[1]}]"

        def window():
            inner = self.pick([n for n in (4, 8, 16, 24, 32) if stored[0] % n == 0] or [1])
            return f"{self.load((stored[0] // inner, inner, stored[1]), dtype)}.reshape({stored})"

        def widened():
            return f"{self.load(stored, self.pick(['i8', 'f8e4m3', 'f8e5m2', 'f32']))}.to({dtype})"

        is_transposed = self.chance(0.4)
        stored = shape[::-1] if is_transposed else shape
        loaded = [12, lambda: self.load(stored, dtype), 1, pages, 2, part, 1, window, 1, widened]
        if self.chance(0.1) or self.oddly(0.6):
            return self.tile(stored, dtype, depth) + ".T" * is_transposed
        return self.let(self.one_of(*loaded), stored, dtype) + ".T" * is_transposed

    def product(self, shape, depth):
        inner, dtype = self.size_beside(shape[:1], shape[1:]), self.operand_type()
        a, b = self.operand((shape[0], inner), dtype, depth), self.operand((inner, shape[1]), dtype, depth)
        return f"dot({a}, {b}, tf32=True)" if dtype == "f32" and self.chance(0.4) else f"{a} @ {b}"

    # Statements.

    def condition(self):
        return self.one_of(
            *(4, lambda: f"{self.scalar().text} % {self.between(2, 3)} == {self.between(0, 1)}"),
            *(3, lambda: f"{self.number(3)} {self.pick(['<', '>', '!='])} {self.scalar().text}"),
            *(1, lambda: self.tile((), "bool", 2)),
            *(1, lambda: f"({self.condition()} {self.pick(['and', 'or', 'and not'])} {self.condition()})"),
        )

    def variables(self):
        kinds = [(self.shape(), self.pick(["f32"] * 10 + NUMBERS + ["bool"])) for _ in range(self.pick([1, 1, 2, 3]))]
        return [(self.let(self.tile(*kind, self.between(0, 1)), *kind), *kind) for kind in kinds]

    def update(self, name, shape, dtype):
        value = self.tile(shape, dtype, self.between(1, 3))
        forms = (
            ["{0} ^= {1}"]
            if dtype == "bool"
            else ["{0} += {1}"] * 4 + ["{0} = maximum({0}, {1})", "{0} = {1} - {0}", "{0} = {0} * 2 + {1}"]
        )
        self.emit(self.pick([*forms, "{0} = {1}"]).format(name, value))

    @contextmanager
    def tile_loop(self, size):
        name, extent = self.name("r"), self.extent(size, 5)
        start = f"{self.number(size)}, " if self.chance(0.1) or self.oddly(0.3) else ""
        stop = f"{extent} - {self.number(extent)}" if self.chance(0.3) else extent
        ranges = self.pick(["{}", "{}", "reversed({})"]).format(f"tiles({start}{stop}, {size})")
        with self.block(f"for {name} in {ranges}:", Index(name, extent, size)):
            yield

    @contextmanager
    def counted_loop(self):
        name = self.name("j")
        if self.chance(0.6):
            bounds = self.pick([f"{self.number(4)}", f"{self.number(2)}, 5, 2", f"{self.number(4)}, -1, -1", "3"])
            with self.block(f"for {name} in range({bounds}):", Index(name, 5)):
                yield
        else:
            self.emit(f"{name} = 0")
            with self.block(f"while {name} < {self.number(4)}:", Index(name, 5)):
                self.emit(f"{name} += 1")
                yield

    def body(self, variables, depth, exits=()):
        steps = [lambda v=v: self.update(*v) for v in variables]
        steps += [lambda: self.statement(depth - 1, variables)] * self.chance(0.4)
        steps += [lambda: self.leave(self.pick(exits))] * (bool(exits) and self.chance(0.3))
        self.random.shuffle(steps)
        for step in steps:
            step()

    def leave(self, word):
        with self.block(f"if {self.condition()}:"):
            self.emit(word)

    def loop(self, variables, depth):
        with self.tile_loop(self.pick(self.sizes)) if self.chance(0.6) else self.counted_loop():
            self.body(variables, depth, ["continue", "continue", "break"])

    def branch(self, variables, depth):
        with self.block(f"if {self.condition()}:"):
            self.body(variables, depth)
        if self.chance(0.5):
            with self.block("else:"):
                self.body(variables[: self.between(1, 3)], depth)

    def masked_loop(self):
        """A loop of two products, mostly, in which a step that sees nothing changes nothing."""
        rows, columns = scores = self.shape(2)
        if not self.oddly(1) and self.sizes[0] * columns <= MOST_ELEMENTS:
            rows, columns = scores = self.sizes[0], columns
        shape, dtype = (rows, self.size_beside((rows,), (columns,))), self.operand_type()
        acc, softmax = self.let(f"zeros({shape}, f32)", shape, "f32"), self.name("softmax") * self.chance(0.6)
        if softmax:
            self.emit(f"{softmax} = Softmax({rows}, {dtype})")
        inner, operands = self.size_beside((rows,), (columns,)), self.pick([dtype, self.operand_type()])
        left = self.operand((rows, inner), operands, 1) if self.has_dots else None
        with self.tile_loop(columns):
            keep = self.name("keep") * self.chance(0.8)
            if keep:
                self.emit(f"{keep} = {self.mask(scores)}")
                if self.chance(0.8):
                    with self.block(f"if hidden({keep}):"):
                        self.emit("continue")
            if self.chance(0.1):
                self.leave("continue")
            x = f"{left} @ {self.operand((inner, columns), operands, 1)}" if left else self.tile(scores, "f32", 1)
            x += f" + {self.tile(scores, 'f32', 1)}" if self.chance(0.25) else self.pick(["", " * 0.125", " * -0.3"])
            if self.chance(0.3):
                x += f" + {self.lookup(scores, self.pick(['f32', 'bf16']), keep)}.to(f32){self.pick(['', ' * 0.5'])}"
            x = self.let(x, scores, "f32")
            weights = self.name("w")
            if softmax:
                self.emit(f"{weights}, {acc} = {softmax}.step({x}, {acc}{f', {keep}' * bool(keep)})")
            else:
                self.emit(f"{weights} = where({keep}, {x}, 0)" if keep else f"{weights} = {x}")
            self.one_of(
                *(
                    9 * self.has_dots,
                    lambda: self.emit(
                        f"{acc} += {weights}.to({dtype}) @ {self.operand((columns, shape[1]), dtype, 1)}"
                    ),
                ),
                *(1, lambda: self.emit(f"{acc} += {weights}.sum(1)[:, None]")),
            )
            if self.has_dots and not softmax and self.chance(0.6) and columns * inner <= MOST_ELEMENTS:
                other = (columns, inner)
                text = f"{weights}.to({operands}).T @ {left}"
                extent = self.range(columns)
                total = self.parameter([extent.extent, inner], "f32", "small", is_written=True)
                self.emit(f"atomic_add({total}, ({extent.text}, span(0, {inner})), {self.let(text, other, 'f32')})")
        if softmax:
            self.store(self.let(f"{softmax}.lse", (rows,), "f32"), (rows,), "f32")
            acc = self.let(f"{softmax}.normalize({acc})", shape, "f32")
        self.store(acc, shape, "f32")

    def statement(self, depth, variables=()):
        def control(kind):
            own = [] if variables and self.chance(0.7) else self.variables()
            kind(own or variables, depth)
            for variable in own:
                self.store(*variable)

        def plain():
            kind = self.shape(), self.pick(STORED)
            self.store(self.tile(*kind, self.between(1, 4)), *kind)

        self.one_of(
            *(3, plain, 4 * (depth > 0), lambda: control(self.loop), 2 * (depth > 0), lambda: control(self.branch)),
            *((2 if self.oddness > 0.2 else 12) * (depth > 1) + (depth == 1), self.masked_loop),
        )

    def launch(self):
        self.point, self.written, axes = [], [], []
        for size in self.pick([[None], [self.sizes[0]], [None, self.sizes[0]], self.sizes[:2]]):
            extent = self.extent(size) if size else self.between(1, 4)
            self.parameters.append(f"    {(given := self.name('n'))}: int,  # {extent}")
            axes.append(f"tiles({given}, {size})" if size else given)
            self.point.append(Index(self.name("r" if size else "j"), extent, size))
        with self.block(f"for {', '.join(i.text for i in self.point)} in grid({', '.join(axes)}):", *self.point):
            for _ in range(self.pick([1, 1, 1, 2])):
                if self.chance(0.05):
                    self.leave("continue")
                self.statement(2)
        self.tensors += self.written
