"""What the compiler refuses, where it points, and what it says."""

import random
import re

import pytest

from jixp import JixpError, compile_source


def refusal(source):
    with pytest.raises(JixpError) as caught:
        compile_source(source, "net.jixp")
    return caught.value


def test_a_mismatch_shows_both_sides():
    error = refusal("(let-dim d 8)\n(define net (chain\n  (mlp 2 [] d)\n\t(layernorm 2d)))")
    assert (error.file, error.line, error.column) == ("net.jixp", 4, 2)
    assert str(error).splitlines() == [
        "net.jixp:4:2: error: shape mismatch: `layernorm` takes width 16, "
        "but the `mlp` before it gives 8",
        "  4 |     (layernorm 2d)))",
        "    |     ^^^^^^^^^^^^^^",
        "net.jixp:3:3: note: `mlp` gives width 8",
        "  3 |   (mlp 2 [] d)",
        "    |   ^^^^^^^^^^^^",
    ]


def test_the_caret_allows_for_wide_characters_and_nothing_commands_the_terminal():
    _, line, caret = str(refusal("(define 模型 (layernorm q)) ; \x1b[2J")).splitlines()
    assert caret.index("^") == line.index("q") + 2
    assert "\x1b" not in line


# `»` marks where the error must point.
BLOCKS = [
    ("(»mpl 2 [] 2)", "did you mean `mlp`"),
    ("(»lstm 2)", "the blocks are mlp,"),
    ("(mlp 2 [] 2 »#:bais)", "did you mean `#:bias`"),
    ("(mlp 2 [] 2 »:bias)", "did you mean `#:bias`"),
    ("(layernorm 2 »#:bias)", "it takes #:eps"),
    ("(mlp 2 [] 2 #:activation »gleu)", "did you mean `gelu`"),
    ("(mlp 2 [] 2 »#:activation #:bias)", "needs a value"),
    ("(mlp 2 [] 2 #:bias »#:bias)", "given twice"),
    ("(mlp 2 [] 2 #:bias »#f)", "one argument too many"),
    ("(mlp 2 »(8 8) 2)", "square brackets"),
    ("»(mlp 2 [8])", "lacks its out"),
    ("»(chain)", "lacks its block"),
    ("»mlp", "needs parentheses"),
    ("»[mlp 2 [] 2]", "expected a block"),
    ("»5", "named with let-dim"),
    ("»width", "is a dimension"),
    ("»net", "defined before it is used"),
    ("(chain »blcok)", "did you mean `block`"),
    ("(chain (»block 8))", "without parentheses"),
    ("(layernorm »widht)", "did you mean `width`"),
    ("(layernorm »4widht)", "did you mean `width`"),
    ("(layernorm »0)", "positive integer, got 0"),
    ("(layernorm »-4)", "positive integer"),
    ("(layernorm »(/ width 3))", "`(/ width 3)` is 2.66"),
    ("(layernorm »(< 1 2))", "is #t"),
    ("(layernorm »9999999999)", "at most 2,147,483,647"),
    ("(layernorm 2 #:eps »0)", "from 1e-37"),
    ("(repeat »0 block)", "positive integer"),
    ("(attention 8 »3)", "3 does not divide 8"),
    ("(attention 8 4 #:kv-heads »3)", "3 does not divide 4"),
    ("(attention 6 2 »#:rope)", "even head width"),
    ("(attention 8 2 #:rope-theta »50)", "add `#:rope`"),
    ("(chain (mlp 2 [] 4) »block)", "`block` takes width 8, but the `mlp` before it gives 4"),
    ("»(residual (mlp 2 [] 4))", "takes 2 and gives 4"),
    ("»(repeat 1 block (mlp 8 [] 4))", "takes 8 and gives 4"),
    ("(chain block »(embedding 8 8))", "only valid at the start"),
    ("(chain block (chain »(embedding 8 8)))", "only valid at the start"),
    ("(residual »(embedding 8 8))", "only valid at the start"),
    ("(repeat 2 »(embedding 8 8))", "only valid at the start"),
    ("(chain block »(tied-head))", "starts with an embedding"),
    ("(chain (embedding 8 8) (residual »(tied-head)))", "starts with an embedding"),
    ("(chain (embedding 9 8) (mlp 8 [] 4) »(tied-head))", "takes width 8"),
    ("»(mlp 2000000000 [] 2000000000)", "more than 9,007,199,254,740,991 parameters"),
    ("»" + "(chain " * 31 + "block" + ")" * 31, "nest more than 32"),
]
PRELUDE = "(let-dim width 8) (define block (layernorm width)) "
PROGRAMS = [
    ("(»defin a block)", "did you mean `define`"),
    ("(»mlp 2 [] 2)", "expected (define ...)"),
    ("»(define a block block)", "in a (chain ...)"),
    ("(let-dim »a)", "expected (name dim)"),
    ("(let-dim (a »b) (b 1))", "unknown name `b`"),
    ("(let-dim »width 2)", "already defined"),
    ("(let-dim a-b 1 »a_b 2)", "both become `a_b`"),
    ("(let-dim »* 2)", "cannot be a Python name"),
    ("(define »block block)", "already defined"),
    ("(define a-b block) (define »a_b block)", "both become `a_b`"),
    ("(define »init-block block)", "both become `init_block`"),
    ("(define init-a block) (define »a block)", "both become `init_a`"),
    ("(define »class block)", "Python keyword"),
    ("(define »None block)", "Python keyword"),
    ("(define »jax block)", "would hide"),
    ("(define »_rope block)", "start with a letter"),
    ("(define »ok? block)", "cannot be a Python name"),
    ("(define »ﬁn block)", "cannot be a Python name"),
    (f"(define »{'a' * 49} block)", "at most 48"),
    (f"(define »{'模' * 25} block)", "48 columns"),
    ("(define »(twice n) (* 2 n))", "(define name (lambda"),
    ("(define eps »1e-6)", "written in place"),
]


@pytest.mark.parametrize(
    ("marked", "message"), [(f"(define net {block})", text) for block, text in BLOCKS] + PROGRAMS
)
def test_faults(marked, message):
    error = refusal(PRELUDE + marked.replace("»", ""))
    assert message in error.message
    assert error.column == len(PRELUDE) + marked.index("»") + 1


@pytest.mark.parametrize("source", ["", "; nothing", "(let-dim d 1)"])
def test_a_file_without_a_model(source):
    assert "defines no model" in str(refusal(source))


def test_damaged_programs_compile_or_are_refused(random_program):
    rng, compiled = random.Random(0), 0
    for seed in range(600):
        tokens = re.findall(r"[][()]|[^][()\s]+", random_program(seed).source)
        spare = [*tokens, "'", "0", "1.5", "lambda", "()", "[]", "(tied-head)", "(lambda (x) x)"]
        tokens[rng.randrange(len(tokens))] = rng.choice(["", rng.choice(spare)])
        try:
            program = compile_source(" ".join(tokens))
        except JixpError:
            continue
        compile(program.python(), "module", "exec")
        compiled += 1
    assert 30 < compiled < 300
