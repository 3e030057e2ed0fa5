"""Scoring in three steps: `list_queries`, `predict_queries` and `summarise`. `evaluate` runs them in turn.

Queries and results can be pickled, and the summary does not depend on their order, so processes can share the work.
"""

from collections.abc import Callable, Iterable

from acgr.datasets import Dataset
from acgr.evaluation.predicting import SCORE_THRESHOLD, Predictor, Result, predict_queries
from acgr.evaluation.queries import EvalOptions, Query, list_queries, subsample
from acgr.evaluation.summary import Report, summarise

__all__ = [
    "SCORE_THRESHOLD",
    "EvalOptions",
    "Predictor",
    "Query",
    "Report",
    "Result",
    "evaluate",
    "list_queries",
    "predict_queries",
    "subsample",
    "summarise",
]


def evaluate(
    model: Predictor,
    dataset: Dataset,
    options: EvalOptions | None = None,
    progress: Callable[[list[Query]], Iterable[Query]] = iter,
) -> Report:
    queries = list_queries(dataset, options)
    return summarise(dataset, predict_queries(model, dataset, progress(queries), options), options)
