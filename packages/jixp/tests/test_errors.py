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


def test_a_fault_inside_a_function_shows_the_call_too():
    for fault in ("(attention d 3)", "(residual (mlp d [] 3))"):
        error = refusal(f"(define f (lambda (d)\n{fault}))\n(define net (chain relu\n(f 8)))")
        assert error.line == 2
        assert "net.jixp:4:1: note: in this call" in str(error)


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
CELL = "(sum identity (input h))"
BLOCKS += [
    # Functions of blocks
    ("(chain »(lambda (b) b))", "is a function, not a block"),
    ("((lambda (b) (chain »b)) 3)", "`b` is 3, but a block belongs here"),
    ("((lambda (b) (chain b (mlp 8 [] 4) b)) »block)", "`block` takes width 8"),
    ("(chain (»relu 8))", "without parentheses"),
    ("(chain (mlp 2 [] 4) relu (dropout 0.1) »block)", "the `dropout` before it gives 4"),
    ("(dropout »1)", "less than 1"),
    ("(dropout »-0.1)", "from 0 to 1"),
    # Branches and inputs
    ("»(sum block)", "two or more"),
    ("»(sum block (mlp 8 [] 4))", "cannot join (..., 8) and (..., 4)"),
    ("(sum block »(mlp 4 [] 8))", "takes width 4, but it is given 8"),
    ("(chain (concat block (mlp 8 [] 4)) »block)", "gives 12"),
    ("(chain (concat (input a) (input b)) »block)", "not known; declare"),
    ("(chain (outputs (a block)) »relu)", "`outputs` must come last"),
    ("(outputs (a block) (»a block))", "two outputs"),
    ("(outputs »block)", "expected (name block"),
    ("(chain block »(input a))", "would be lost"),
    ("(sum (input a 3) »(input a 4))", "takes width 4, but `a` is 3"),
    ("(input »x)", "choose another name"),
    ("(input »train)", "is taken"),
    ("(input a 3 »_)", "must be given"),
    ("»(let (a block) block)", "nothing in this `let` reads `a`"),
    ("(attention 8 2 #:context a »#:causal)", "is another"),
    ("(let (a (mlp 8 [] 4)) »(attention 8 2 #:context a))", "takes width 8, but `a` is 4"),
    ("(sum (input a 8) »(attention 8 2 #:mask a))", "takes a mask"),
    ("(chain (input a 8) »(attention 8 2))", "with _ for any size"),
    # Images
    ("(conv 4 6 3 #:groups »4)", "4 does not divide 6"),
    ("(conv 4 4 3 #:stride »[1 2 3])", "needs 2 number"),
    ("(conv 4 4 3 »#:causal)", "for a sequence"),
    ("(pool »median 2)", "did you mean `mean`"),
    ("(pool max 2 #:padding »2)", "at most half"),
    ("(pool max image #:mask »a)", "goes with `seq`"),
    ("(chain (conv 3 8 3) »(attention 8 2))", "`patches` makes a sequence"),
    ("(chain (patches 3 8 4) »(pool max 2))", "takes an image"),
    ("»(residual (conv 8 8 3 #:stride 2))", "gives (..., height / 2, width / 2, 8)"),
    ("»(sum identity (conv 8 8 3 #:padding 0))", "(..., height - 2, width - 2, 8)"),
    ("»(repeat 2 (pool mean seq))", "must preserve its shape"),
    ("(chain (shape 28 28 1) (pool max 3) (flatten image) »(mlp 100 [] 1))", "gives 81"),
    ("(chain (conv 1 2 3) (flatten image) »(mlp 100 [] 1))", "not known; declare"),
    ("(chain (shape 2 2 1) »(pool max 3))", "as large as its window"),
    ("(chain (shape 6 6 1) »(patches 1 8 4))", "whole patches of 4 x 4"),
    ("(chain (shape 8 8 1) (patches 1 8 4) »(pos-embedding 3 8))", "at most 3 positions"),
    # Recurrence and experts
    (f"»(recur h 8 {CELL} (mlp 8 [] 4))", "takes width 8, but the `mlp` in it gives 4"),
    (f"(recur h 8 {CELL} »(attention 8 2))", "sees one position"),
    ("»(recur h 8 (sum identity (input h) (input a _ 8)))", "`concat` it before the `recur`"),
    (f"»(recur h 8 {CELL} (dropout 0.1))", "no dropout"),
    ("(experts 8 2 »3 block)", "3 of 2 experts"),
    ("(experts 4 2 1 »block)", "takes width 8, but it is given 4"),
    ("»(experts 8 2 1 (sum block (input a)))", "cannot read `a`"),
    # Layers of one's own
    ("(layer a 4 4 (param w [3 4]) »(@ x w))", "`@` cannot take [4] and [3 4]"),
    ("(layer a 4 4 (param w [3 4]) »(* x w))", "`*` cannot take"),
    ("(layer a [_ 4] [_ 4] (param w [3 4]) »(+ x w))", "[seq 4] and [3 4]"),
    ("(layer a 4 4 (param w [4 2]) »(@ x w))", "gives [2], but the layer declares [4]"),
    ("(layer a 4 4 (param w [4 4]) »w)", "more axes"),
    ("(layer a 4 4 »(transpose x))", "cannot take [4]"),
    ("(layer a 4 4 »(slice x 2 6))", "no features 2 to 6"),
    ("(layer a 4 4 (param »w [4]) x)", "never used"),
    ("(layer a 4 4 (define »x 1) x)", "choose another name"),
    ("(layer a 4 4 (define b x) (param »b [4]) b)", "already defined"),
    ("(layer a 4 4 »(tahn x))", "did you mean `tanh`"),
    ("(layer a 4 4 »(exp x x))", "takes 1 argument"),
    ("(layer a 4 4 (+ x »block))", "an array or a number"),
    ("(layer a 4 4 »(exp x) x)", "result comes last"),
    ("(chain (shape 5 4) »(layer a [6 4] [6 4] x))", "takes [6 4]"),
    ("»(repeat 2 (layer a [_ 4] [_ 4] (param p [1 4]) (concat-rows p x)))", "seq + 1, 4)"),
    # Names and decoding
    ("(swiglu 2 2 #:name »[a b])", "has the parts [gate_proj up_proj down_proj]"),
    ("(block #:name »a$b)", "expected a name such as"),
    ("#:export (chain (rmsnorm 8 #:name a) »(rmsnorm 8 #:name a))", "called `a.weight`"),
    ("#:export »(repeat 1000000 block)", "at most 100,000"),
    ("»#:decode block", "needs causal attention"),
    ("#:decode (chain block »(attention 8 2))", "add #:causal"),
    ("#:decode »(conv 8 8 [3])", "add #:causal"),
    ("#:decode »(conv 8 8 [3] #:causal #:stride 2)", "later positions"),
    (f"#:decode »(recur h 8 #:reverse {CELL})", "later positions"),
    ("#:decode (chain (attention 8 2 #:causal) »(pool last seq))", "later positions"),
    ("#:decode (chain (attention 8 2 #:causal) »(batchnorm 8))", "another norm"),
    ("#:decode (let (a block) »(attention 8 2 #:context a))", "needs all of `a`"),
]
PRELUDE = "(let-dim width 8) (define block (layernorm width)) "
PROGRAMS = [
    ("(define »train (dropout 0.1))", "also an argument"),
    ("(define »goal block) (define a (input goal))", "also an argument"),
    ("(define export-a block) (define »a #:export block)", "both become `export_a`"),
    ("(define f (lambda (b) »(chain (f b)))) (define a (f block))", "nest more than 32"),
    (
        "(define f (lambda (n b) (if (= n 0) b (f (- n 1) »(chain b b))))) (define a (f 30 block))",
        "more than 524,288 blocks",
    ),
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


def test_damaged_programs_compile_or_are_refused(random_program, random_composition):
    rng, compiled = random.Random(0), 0
    for seed in range(600):
        tokens = re.findall(
            r"[][()]|[^][()\s]+", (random_composition if seed % 2 else random_program)(seed).source
        )
        spare = [*tokens, "'", "0", "1.5", "lambda", "()", "[]", "(tied-head)", "(lambda (x) x)"]
        tokens[rng.randrange(len(tokens))] = rng.choice(["", rng.choice(spare)])
        try:
            program = compile_source(" ".join(tokens))
        except JixpError:
            continue
        compile(program.python(), "module", "exec")
        compiled += 1
    assert 30 < compiled < 300
