"""The code that runs blocks: on a whole input, or in decoding on the next piece of one.

Every function takes those of `params, x, inputs..., state or cache, position, key, train` that
its block needs, in that order. One that takes a state or a cache also returns the new one.
"""

from collections import Counter
from collections.abc import Sequence

from jixp import _model as m
from jixp._emit import layers
from jixp._emit.custom import custom_body
from jixp._emit.layers import Site
from jixp._emit.layout import WIDTH, Nest, bracketed, collection, indented, nested
from jixp._emit.writer import Writer, form, label
from jixp._errors import display_width
from jixp._model import Trait
from jixp._names import python_name

_DECODES_OTHERWISE = Trait.CACHED | Trait.POSITIONAL | Trait.EMBEDS | Trait.RANDOM | Trait.STATEFUL
_OTHER_POSITIONS = Trait.RESHAPES | Trait.FETCHES


class Apply:
    """For one definition. `checked` is an embedding whose ids the definition has made safe."""

    def __init__(
        self, writer: Writer, root: m.Block, checked: m.Block | None, decoding: bool = False
    ) -> None:
        self._writer, self._dialect, self._local = writer, writer.dialect, writer.local
        self._root, self._checked, self._decoding = root, checked, decoding
        self._carry = "cache" if decoding else "state"
        self._own = Site(carry=self._carry)
        self._stages = set(root.blocks if isinstance(root, m.Chain) else ())
        self._functions: dict[m.Block, str] = {}

    def carries(self, block: m.Block) -> bool:
        return (Trait.CACHED if self._decoding else Trait.STATEFUL) in block.traits

    def _random(self, block: m.Block) -> bool:
        return Trait.RANDOM in block.traits and not self._decoding

    def arguments(
        self, block: m.Block, site: Site | None = None, inputs: Sequence[str] | None = None
    ) -> list[str]:
        site = site or self._own
        wanted = [
            (site.carry, self.carries(block)),
            ("position", self._decoding and Trait.POSITIONAL in block.traits),
            (site.key, self._random(block)),
            ("train", not self._decoding and Trait.TRAINS in block.traits),
        ]
        arrays = [site.x] * block.reads_x + [*(block.inputs if inputs is None else inputs)]
        return [site.params, *arrays, *(name for name, needed in wanted if needed)]

    def root_body(self) -> list[str]:
        """A layer whose variables could clash with the definition's keeps its own function."""
        block = self._root
        if isinstance(block, m.Custom) or (isinstance(block, m.Attention) and block.inputs):
            function, *arguments = self.call(block, self._own)
            return bracketed(f"return {function}(", arguments, ")")
        return self._body(block)

    def call(self, block: m.Block, site: Site, own_function: bool = False) -> list[str]:
        """A function and its arguments; or, alone, a variable that already holds the result."""
        if (short := self._short(block, site)) and (not own_function or len(short) == 1):
            return short
        return [self.function(block), *self.arguments(block, site)]

    def _short(self, block: m.Block, site: Site) -> list[str] | None:
        match block:
            case m.Activation(function="identity"):
                return [site.x]
            case m.Dropout() if self._decoding:
                return [site.x]
            case m.Input():
                return (
                    [block.name]
                    if not block.sizes
                    else ["_check_shape", block.name, layers.shape_text(block.sizes)]
                )
            case m.Embedding() if block is not self._checked:
                return ["_embed", site.params, site.x, *block.inputs]
        return layers.helper_call(block, site, self._dialect, self._decoding)

    def function(self, block: m.Block) -> str:
        differs = self._decoding and block.traits & _DECODES_OTHERWISE
        if isinstance(block, m.Reference):
            return self.function(block.body) if differs else python_name(block.name)
        if block not in self._functions:
            inputs = layers.attention_inputs(block) if isinstance(block, m.Attention) else None
            arguments, body = self.arguments(block, inputs=inputs), self._body(block)
            pattern = "_decode_{}" if differs else "_{}"
            self._functions[block] = self._writer.private(
                pattern, block, arguments, body, form(block)
            )
        return self._functions[block]

    def _body(self, block: m.Block) -> list[str]:
        match block:
            case m.Chain():
                return self._chain(block, "x", returns=True)
            case m.Let():
                return self._let(block)
            case m.Group():
                return self._branches(block)
            case m.Residual():
                return self._residual(block)
            case m.Repeat():
                return self._repeat(block)
            case m.Recur():
                return self._recur(block)
            case m.Experts():
                return self._experts(block)
            case m.Custom():
                return custom_body(block, self._dialect)
        if isinstance(block, m.Reference) or self._short(block, self._own):
            function, *arguments = self.call(block, self._own)
            return (
                bracketed(f"return {function}(", arguments, ")")
                if arguments
                else [f"return {function}"]
            )
        return layers.apply_body(block, self._dialect, self._decoding)

    def _named(
        self, start: str, name: str, call: list[str], pair: bool, indent: int = 4
    ) -> list[str]:
        """The statement `start` + `call`, under a name where the target has names."""
        function, *arguments = call
        if not arguments:
            return [start + function] * (start != f"{function} = ")
        if self._dialect.has_names and function != "_check_shape":
            function, arguments = "_named_pair" if pair else "_named", [name, *call]
        return bracketed(f"{start}{function}(", arguments, ")", WIDTH - indent)

    def _assign(
        self, target: str, name: str, block: m.Block, site: Site, indent: int = 4
    ) -> list[str]:
        pair = self.carries(block)
        # A model's own stages each get a function, and only a call can be named.
        stage = block in self._stages
        call = self.call(block, site, own_function=stage and isinstance(block, m.Layer))
        start = f"{target}, {site.carry} = " if pair else f"{target} = "
        return self._named(start if target != "return" else "return ", name, call, pair, indent)

    def _return(self, block: m.Block, value: str | Nest) -> list[str]:
        if not self.carries(block):
            return nested("return ", value)
        assignment = nested("x = ", value) if isinstance(value, Nest) else []
        return [*assignment, f"return {'x' if assignment else value}, {self._carry}"]

    def _sites(self, group: m.Group) -> tuple[list[str], list[Site], list[str]]:
        """The lines that prepare for the blocks of `group`, and each one's site and name."""
        lines, sites, names = [], [], []
        if self.carries(group):
            copy = "{{**{}}}" if isinstance(group, m.Outputs) else "[*{}]"
            lines.append(f"{self._carry} = {copy.format(self._carry)}")
        keys, count = self._local("keys"), sum(map(self._random, group.blocks))
        if count > 1:
            lines.append(f"{keys} = _split_key(key, {count})")
        labels, seen, drawn = Counter(map(label, group.blocks)), Counter[str](), 0
        for place, block in zip(group.keys, group.blocks, strict=True):
            index = f'["{place}"]' if isinstance(place, str) else f"[{place}]"
            path = (
                "".join(f"[{i}]" for i in block.table) if isinstance(block, m.TiedHead) else index
            )
            key = f"{keys}[{drawn}]" if count > 1 else "key"
            sites.append(Site(f"params{path}", "x", self._carry + index, key))
            name = label(block)
            numbered = f"{name}_{seen[name]}" if labels[name] > 1 else name
            names.append(f'"{place if isinstance(place, str) else numbered}"')
            seen[name] += 1
            drawn += self._random(block)
        return lines, sites, names

    def _chain(self, chain: m.Chain, result: str, *, returns: bool) -> list[str]:
        lines, sites, names = self._sites(chain)
        steps = list(zip(chain.blocks, sites, names, strict=True))
        steps = [step for step in steps if self._short(*step[:2]) != ["x"]] or steps[:1]
        direct, x = returns and not self.carries(chain), "x"
        for i, (block, site, name) in enumerate(steps):
            last, site = i + 1 == len(steps), site._replace(x=x)
            if not last and len(short := self._short(block, site) or []) == 1:
                x = short[0]
            else:
                lines += self._assign("return" if direct and last else result, name, block, site)
                x = result
        return lines + self._return(chain, result) * (returns and not direct)

    def _let(self, block: m.Let) -> list[str]:
        lines, sites, names = self._sites(block)
        lines += self._assign(block.name, f'"{block.name}"', block.blocks[0], sites[0])
        if not self.carries(block):
            return lines + self._assign("return", names[1], block.blocks[1], sites[1])
        return (
            lines
            + self._assign("x", names[1], block.blocks[1], sites[1])
            + self._return(block, "x")
        )

    def _branches(self, group: m.Group) -> list[str]:
        lines, sites, names = self._sites(group)
        results = [self._local(f"y{i}") for i in range(len(sites))]
        for i, (block, site, name) in enumerate(zip(group.blocks, sites, names, strict=True)):
            if len(short := self._short(block, site) or []) == 1:
                results[i] = short[0]
            else:
                lines += self._assign(results[i], name, block, site)
        if isinstance(group, m.Outputs):
            return lines + self._return(group, collection(group.names, results))
        return lines + self._merged(group, results)

    def _merged(self, block: m.Block, results: list[str]) -> list[str]:
        """The statements that join `results` as `block` does, and return that."""
        lines, y, ys = [], self._local("y"), self._local("ys")
        sign = "*" if isinstance(block, m.Product) else "+"
        varied, listed = block.traits & _OTHER_POSITIONS, ", ".join(results)
        if display_width(listed) <= 32:
            lines += [f"{listed} = _align({listed})"] * bool(varied)
            joined = f"$np.concatenate([{listed}], axis=-1)"
            return lines + self._return(
                block, joined if isinstance(block, m.Concat) else f" {sign} ".join(results)
            )
        lines += nested(
            f"{ys} = ", Nest("_align(", results, ")") if varied else Nest("[", results, "]")
        )
        if isinstance(block, m.Concat):
            return lines + self._return(block, f"$np.concatenate({ys}, axis=-1)")
        lines += [f"x = {ys}[0]", f"for {y} in {ys}[1:]:", f"    x = x {sign} {y}"]
        return lines + self._return(block, "x")

    def _residual(self, block: m.Residual) -> list[str]:
        body, y = block.body, self._local("y")
        if isinstance(body, m.Chain):
            lines = self._chain(body, y, returns=False)
        elif self.carries(body) or body.traits & _OTHER_POSITIONS:
            lines = self._assign(y, f'"{label(body)}"', body, self._own)
        else:
            call = self.call(body, self._own)
            return self._named("return x + ", f'"{label(body)}"', call, pair=False)
        return lines + self._merged(block, ["x", y])

    def _repeat(self, block: m.Repeat) -> list[str]:
        body, count, carry = block.body, block.count, self._carry
        layer, keys, i = self.function(body), self._local("keys"), self._local("i")
        pair, plain = self.carries(body), self.arguments(body) == ["params", "x"]
        scan = block.scan and self._dialect.has_scan
        lines = []
        if not self._decoding and (scan or block.remat):
            lines, layer = self._checkpoint(block, layer, scan=scan), self._local("layer")
        if scan and plain:
            return [*lines, f"return _scan({layer}, params, x, {count})"]
        if scan:
            return self._scan(block, lines, layer)
        if plain and not self._dialect.has_names:
            each = self._local("layer_params")
            copies = f"_unstack(params, {count})" if block.scan else "params"
            return [*lines, f"for {each} in {copies}:", f"    x = {layer}({each}, x)", "return x"]
        if block.scan:
            lines += [f"{tree} = _unstack({tree}, {count})" for tree in ["params", *[carry] * pair]]
        elif pair:
            lines.append(f"{carry} = [*{carry}]")
        lines += [f"{keys} = _split_key(key, {count})"] * self._random(body)
        site = Site(f"params[{i}]", "x", f"{carry}[{i}]", f"{keys}[{i}]")
        start = f"x, {site.carry} = " if pair else "x = "
        step = self._named(start, f'f"{{{i}}}"', [layer, *self.arguments(body, site)], pair, 8)
        result = f"x, _stack({carry})" if pair and block.scan else f"x, {carry}" if pair else "x"
        return [*lines, f"for {i} in range({count}):", *indented(step), f"return {result}"]

    def _checkpoint(self, block: m.Repeat, function: str, *, scan: bool) -> list[str]:
        layer, policy = map(self._local, ("layer", "policy"))
        # A scan already keeps XLA from merging a recomputation away.
        lines, options = [], ["prevent_cse=False"] * scan
        if scan and not block.remat:
            lines = [
                "# For gradients, store matrix products and redo the cheap steps between them.",
                f"{policy} = jax.checkpoint_policies.dots_saveable",
            ]
            options.append(f"policy={policy}")
        if Trait.TRAINS in block.traits and self._dialect.name == "jax":
            options.append(f"static_argnums={len(self.arguments(block.body)) - 1}")
        return lines + bracketed(
            self._dialect.spell(f"{layer} = $checkpoint("), [function, *options], ")"
        )

    def _scan(self, block: m.Repeat, lines: list[str], layer: str) -> list[str]:
        step, keys = self._local("step"), self._local("keys")
        pair, random = self.carries(block), self._random(block)
        slices = ["params", *[self._carry] * pair, *["key"] * random]
        call = [layer, *self.arguments(block.body)]
        inner = self._named("return " if pair else "x = ", '"layers"', call, pair, indent=8)
        stacks = ", ".join([*slices[: 1 + pair], *[keys] * random])
        return [
            *lines,
            f"def {step}(x, {', '.join(slices)}):",
            *indented([*inner, *["return x, None"] * (not pair)]),
            "",
            *[f"{keys} = None if key is None else $split(key, {block.count})"] * random,
            f"return _scan_with({step}, x, [{stacks}], {block.count})" + "[0]" * (not pair),
        ]

    def _recur(self, block: m.Recur) -> list[str]:
        cell, start = self._local("cell"), self._local("start")
        inner = self._assign("return", f'"{label(block.body)}"', block.body, self._own, indent=8)
        lines = [f"def {cell}(x, {block.name}):", *indented(inner), ""]
        options = [block.mask] if block.mask else []
        if self.carries(block):
            return lines + bracketed("return _recur(", [cell, "x", "cache", *options], ")")
        arguments = [cell, "x", start, *options, *["reverse=True"] * block.reverse]
        zeros = f"{start} = $np.zeros((*x.shape[:-2], {block.width}), (1.0 * x).dtype)"
        return [*lines, zeros, *bracketed("x, _ = _recur(", arguments, ")"), "return x"]

    def _experts(self, block: m.Experts) -> list[str]:
        choice, weights, balance = map(self._local, ("choice", "weights", "balance"))
        pair, expert = self.carries(block), self.function(block.body)
        arguments = [expert, 'params["experts"]', "x", choice, weights, str(block.count)]
        return [
            f"{choice}, {weights}, {balance if pair else '_'} = "
            f'_route(params["router"], x, top={block.top})',
            *bracketed(f"{'x =' if pair else 'return'} _dispatch(", arguments, ")"),
            *[f'return x, {{"balance": {balance}}}'] * pair,
        ]
