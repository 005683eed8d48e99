import math

import pytest

from jixp import JixpError, evaluate, parse

FACT = "(define fact (lambda (n) (if (< n 2) 1 (* n (fact (- n 1))))))"


def test_forms_are_lists_and_brackets_are_tuples():
    text = "(mlp 2 [8 4d] -1.5 #:bias) ; (not this)\n 'x 1e-5 -"
    assert parse(text) == [["mlp", 2, (8, "4d"), -1.5, "#:bias"], ["quote", "x"], 1e-5, "-"]


def test_only_lisp_numbers_are_numbers():
    assert parse("nan inf 1_000 0x10 +3 .5 2.") == ["nan", "inf", "1_000", "0x10", 3, 0.5, 2.0]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("(+ 1 2 3)", 6),
        ("(+)", 0),
        ("(- 5)", -5),
        ("(- 10 1 2)", 7),
        ("(* 2 2.5)", 5.0),
        ("(/ 8 2)", 4),
        ("(* (/ 8 3) 576)", 1536),
        ("(/ 1.0 4)", 0.25),
        ("[(< 1 2 3) (< 1 3 2) (> 2 1) (<= 2 2) (>= 1 2)]", (True, False, True, True, False)),
        ("[(= 1 1.0) (= 'a 'b) (= 'a 'a)]", (True, False, True)),
        ("(quote (a [b 1] (+ 1 2)))", ["a", ("b", 1), ["+", 1, 2]]),
        ("(if (> 1 2) undefined 7)", 7),
        ("[(if 0 1 2) (if #f 1 2) (if '() 1 2) (if 3 1 2)]", (2, 2, 2, 1)),
        ("(define d 3) 4d", 12),
        ("(define x 1) (define f (lambda () x)) ((lambda (x) (f)) 2)", 1),
        ("(((lambda (a) (lambda (b) (- a b))) 5) 3)", 2),
        ("(define x 1) (+ ((lambda () (define x 10) x)) x)", 11),
        (FACT + "(fact 5)", 120),
        pytest.param(FACT + "(fact 1000)", math.factorial(1000), id="deep"),
    ],
)
def test_values(text, value):
    (result,) = evaluate(text)
    assert (result, type(result)) == (value, type(value))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(+ 1", "never closed"),
        ("1)", "closes nothing"),
        ("(a]", r"expected `\)`, got `\]`"),
        ("(a ')", "nothing follows"),
        ("[1, 2]", "separate items with spaces"),
        ('"text"', "no strings"),
        ("1e999", "too large"),
        ("()", "calls nothing"),
        ("(1 2)", "`1` is not a function"),
        ("(/ 1 0)", "division by zero"),
        ("(+ 1 'a)", "takes numbers, got `a`"),
        ("(+ 1 (< 1 2))", "takes numbers, got `#t`"),
        ("(< 1)", "2 or more"),
        ("(if 1 2)", "expected .if condition then else"),
        ("(lambda (x x) x)", "same name"),
        ("(define if 1)", "special form"),
        ("(define 4d 1)", "expected a name"),
        ("((lambda (x) x))", r"takes 1 argument\(s\), got 0"),
        (FACT + "(fcat 5)", "did you mean `fact`"),
        ("(define e5 3) 2e5", "a float or a multiple of `e5`"),
    ],
)
def test_faults(text, message):
    with pytest.raises(JixpError, match=message):
        evaluate(text)


def recursion(step, start):
    return f"(define f (lambda (x n) (if (= n 0) x {step}))) (f {start} 200)"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(define f (lambda () (f))) (f)", "does the recursion end"),
        ("(define f (lambda () (+ 1 (f)))) (f)", "does the recursion end"),
        ("(" * 100_000, "nest more than 100"),
        ("'" * 100_000, "nest more than 100"),
        ("9" * 100_000, "at most 4000"),
        (recursion("(f (* x x) (- n 1))", 2), "more than 4000 digits"),
        (recursion("(f (* x x) (- n 1))", "(/ 1 2)"), "more than 4000 digits"),
        (recursion("(f (* x x) (- n 1))", 2.0), "too large for a float"),
        (recursion("(+ (f x (- n 1)) (f x (- n 1)))", "9" * 999), "steps"),
        (recursion("(f [x x] (- n 1))", "[]"), "steps"),
        (recursion("(f [x] (- n 1))", 1), "data nests"),
    ],
    ids=lambda text: text[-30:],
)
def test_runaways_stop(text, message):
    with pytest.raises(JixpError, match=message) as caught:
        evaluate(text)
    assert len(str(caught.value)) < 500
