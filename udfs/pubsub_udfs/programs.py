"""Linear and mixed-integer programs on HiGHS, built a block of rows or columns at a time."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import highspy
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from pubsub_udfs.arrays import Floats, Ints


class Outcome(NamedTuple):
    values: Floats | None  # None if no solution was found
    objective: float
    bound: float  # of a mixed-integer program
    duals: Floats  # of a linear one
    optimal: bool


class Program:
    """Minimises over variables from zero up. A later `solve` starts from the last basis."""

    def __init__(self, **options: float | str) -> None:
        self._highs = highspy.Highs()
        for name, value in {"output_flag": False, "threads": 1, **options}.items():
            self.set(name, value)

    def set(self, option: str, value: float | str) -> None:
        self._highs.setOptionValue(option, value)

    def add_variables(
        self,
        cost: np.ndarray,
        most: ArrayLike = math.inf,
        whole: bool = False,
        entries: sparse.spmatrix | None = None,
    ) -> Ints:
        """Return their numbers. `entries` has their coefficients in the rows so far."""
        count, first = len(cost), self._highs.getNumCol()
        columns = sparse.csc_matrix((0, count) if entries is None else entries)
        limits = np.zeros(count), np.broadcast_to(most, count).astype(float)
        self._highs.addCols(count, np.asarray(cost, float), *limits, *_compressed(columns))
        numbers = np.arange(first, first + count)
        if whole:
            self._highs.changeColsIntegrality(count, numbers.astype(np.int32), np.ones(count, "u1"))
        return numbers

    def set_costs(self, variables: Ints, cost: Floats) -> None:
        self._highs.changeColsCost(len(variables), variables.astype(np.int32), cost)

    def add_rows(
        self,
        *terms: tuple[ArrayLike | sparse.spmatrix, Ints],
        least: ArrayLike = -math.inf,
        most: ArrayLike = math.inf,
    ) -> None:
        """Limit the sum of some matrices, each times its variables. With none, add empty rows."""
        count = np.broadcast(least, most).size
        rows = sparse.csr_matrix((count, 0))
        if terms:
            joined = sparse.hstack([sparse.coo_matrix(m, dtype=float) for m, _ in terms]).tocoo()
            at = joined.row, np.concatenate([variables for _, variables in terms])[joined.col]
            count = joined.shape[0]
            rows = sparse.csr_matrix((joined.data, at), (count, self._highs.getNumCol()))
        limits = (np.broadcast_to(limit, count).astype(float) for limit in (least, most))
        self._highs.addRows(count, *limits, *_compressed(rows))

    def solve(self, seconds: float = math.inf) -> Outcome:
        self.set("time_limit", max(seconds, 0.0))
        self._run_until_interrupted()
        info, solution = self._highs.getInfo(), self._highs.getSolution()
        found = info.primal_solution_status == highspy.SolutionStatus.kSolutionStatusFeasible
        return Outcome(
            np.array(solution.col_value) if found else None,
            info.objective_function_value,
            info.mip_dual_bound,
            np.array(solution.row_dual),
            self._highs.getModelStatus() == highspy.HighsModelStatus.kOptimal,
        )

    def _run_until_interrupted(self) -> None:
        """In a thread, since Python takes no Ctrl-C while it waits for compiled code."""
        self._highs.HandleUserInterrupt = True
        # Not `startSolve`, which allows one solve at a time in the whole process.
        with ThreadPoolExecutor(1) as thread:
            try:
                thread.submit(self._highs.run).result()
            except BaseException:
                self._highs.cancelSolve()
                raise
        self._highs.HandleUserInterrupt = False


def _compressed(matrix: sparse.spmatrix) -> tuple[int, np.ndarray, np.ndarray, Floats]:
    starts, places = matrix.indptr[:-1].astype(np.int32), matrix.indices.astype(np.int32)
    return matrix.nnz, starts, places, matrix.data.astype(float)
