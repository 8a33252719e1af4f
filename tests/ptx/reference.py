"""Attention in float64, with a bound for each element on what rounding can do to it.

Tensor-core attention rounds to 16 bits the weights of each weighted sum, each part of a sum that is split over blocks,
and the result. All else is fp32. The bounds add up these errors as if all had the same sign.
"""

from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

from ptx.formats import FORMATS, Array, Format
from ptx.problem import Problem
from ptx.products import kept_by_dropout

FP32_ERROR = 2**-24


@dataclass(frozen=True)
class Expected:
    values: Array
    bounds: Array

    def add(self, where: tuple[slice, int], values: Array, bounds: Array) -> None:
        self.values[where] += values
        self.bounds[where] += bounds


def dots(a: Array, b: Array) -> tuple[Array, Array]:
    """a @ b.T, and the bound on its error in fp32."""
    return a @ b.T, a.shape[1] * FP32_ERROR * np.abs(a) @ np.abs(b).T


def weighted_sum(form: Format, weights: Array, errors: Array, vectors: Array, factor: float) -> tuple[Array, Array]:
    """factor * weights @ vectors and its bound, where the weights are off by `errors` before they are rounded."""
    errors = errors + np.where(weights != 0, form.rounding(weights), 0) + len(vectors) * FP32_ERROR * np.abs(weights)
    values, bounds = factor * weights @ vectors, factor * errors @ np.abs(vectors)
    # Rounding each head's share covers any way of splitting a group's heads into parts.
    return values, bounds + form.rounding(np.abs(values) + bounds)


def results_of(problem: Problem, arrays: dict[str, Array]) -> dict[str, Array]:
    """What the kernels wrote, with the gradients of keys and values apart from the queries' wherever they lie."""
    d_queries, d_keys_values = np.split(arrays["d_qkv"], [problem.query_heads], axis=1)
    return {
        "out": arrays["out"],
        "log_sum_exp": arrays["log_sum_exp"],
        "d_queries": d_queries,
        "d_keys_values": arrays.get("d_keys_values", d_keys_values),
    }


def expect(problem: Problem, arrays: dict[str, Array]) -> dict[str, Expected]:
    """Like the kernels, the backward pass takes the output as it was stored."""
    form, scale = FORMATS[problem.kind], problem.scale
    qkv, d_out, stored_out = (form.decode(arrays[name]).astype(np.float64) for name in ("qkv", "d_out", "out"))
    keys_values = qkv[:, problem.query_heads :]
    if problem.shared:
        keys_values = form.decode(arrays["keys_values"]).astype(np.float64)
    expected = {
        name: Expected(np.zeros(got.shape), np.zeros(got.shape)) for name, got in results_of(problem, arrays).items()
    }
    out, log_sum_exp, d_queries, d_keys_values = expected.values()
    examples = zip(pairwise(arrays["starts"]), pairwise(np.cumsum([0, *problem.lengths])), strict=True)
    group = problem.query_heads // problem.key_heads
    for (row_span, (start, end)), head in product(examples, range(problem.query_heads)):
        rows, tokens, key_head = slice(*row_span), slice(start, end), head // group
        at_query, at_key, at_value = (rows, head), (tokens, key_head), (tokens, key_head + problem.key_heads)
        queries, keys, values = qkv[at_query], keys_values[at_key], keys_values[at_value]
        distance = np.subtract.outer(np.arange(end - len(queries), end), np.arange(start, end))
        visible = problem.bidirectional | ((distance >= 0) & (distance < (problem.window or end - start)))
        kept = np.ones(distance.shape)
        if problem.dropout:
            kept = kept_by_dropout(problem, arrays["token_keys"][rows], head) / (1 - problem.dropout)

        scores, score_errors = dots(scale * queries, keys)
        log_sums = np.logaddexp.reduce(np.where(visible, scores, -np.inf), axis=1, keepdims=True)
        # A row's worst score, and a rounding for each key that is added up.
        log_errors = np.where(visible, score_errors, 0).max(1, keepdims=True) + FP32_ERROR * (end - start)
        probabilities = np.where(visible, np.exp(scores - log_sums), 0)
        errors = probabilities * (score_errors + log_errors)
        log_sum_exp.add(at_query, log_sums[:, 0], log_errors[:, 0])
        out.add(at_query, *weighted_sum(form, probabilities * kept, errors * kept, values, 1))

        d_weights, d_weight_errors = dots(d_out[at_query], values)
        row_dots, row_dot_errors = (np.diag(matrix)[:, None] for matrix in dots(d_out[at_query], stored_out[at_query]))
        differences = d_weights * kept - row_dots
        d_scores = probabilities * differences
        d_score_errors = errors * np.abs(differences) + probabilities * (d_weight_errors * kept + row_dot_errors)
        d_queries.add(at_query, *weighted_sum(form, d_scores, d_score_errors, keys, scale))
        d_keys_values.add(at_key, *weighted_sum(form, d_scores.T, d_score_errors.T, queries, scale))
        d_keys_values.add(
            at_value, *weighted_sum(form, (probabilities * kept).T, (errors * kept).T, d_out[at_query], 1)
        )
    if group > 1:
        d_keys_values.bounds[:] += form.rounding(d_keys_values.values)
    return expected


def shares_of_bounds(problem: Problem, arrays: dict[str, Array]) -> dict[str, float]:
    """Each result's worst error as a share of its bound: at most 1 if it is right, and NaN if it has a NaN."""
    shares, results = {}, results_of(problem, arrays)
    for name, expected in expect(problem, arrays).items():
        got = FORMATS[problem.kind].decode(results[name]) if results[name].dtype == np.uint16 else results[name]
        shares[name] = float(np.max(np.abs(got - expected.values) / expected.bounds))
    return shares
