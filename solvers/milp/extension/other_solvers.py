"""Solving a model through Pyomo's own interface, with any solver that it knows."""

import logging
import math
import subprocess
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyomo.environ as pyo  # which registers the solvers
from pyomo.common.log import LoggingIntercept

from pulseplan.models.arrays import Floats
from pulseplan.models.errors import InputError
from pulseplan.solvers.exact.highs import NO_CALLBACKS, Callbacks, Outcome, SolveLimits
from pulseplan.solvers.milp.builder import Expression, ModelBuilder, Variable

_OPTIMAL = (pyo.TerminationCondition.optimal, pyo.TerminationCondition.globallyOptimal)
_INFEASIBLE = (pyo.TerminationCondition.infeasible, pyo.TerminationCondition.infeasibleOrUnbounded)
# Some solvers return the LP's solution, or no values at all, if they stop without an integer one.
_NO_SOLUTION = (*_INFEASIBLE, pyo.TerminationCondition.intermediateNonInteger, pyo.TerminationCondition.unbounded)


def find_solver(solver: Any) -> Any:
    """Return the Pyomo solver of this name, or the given one. Raises InputError if it cannot run here."""
    with LoggingIntercept(module="pyomo", level=logging.CRITICAL):  # the error below says the same more briefly
        found = pyo.SolverFactory(solver) if isinstance(solver, str) else solver
        if not (hasattr(found, "solve") and hasattr(found, "available") and found.available(exception_flag=False)):
            raise InputError(f"Pyomo finds no solver {solver!r}; install it, or leave `solver` out to use HiGHS")
    return found


class PyomoProgram:
    """A `Program` for a solver of Pyomo's. It takes only the time limit, and its bound counts only if it finishes."""

    def __init__(self, builder: ModelBuilder, solver: Any) -> None:
        self._builder, self._solver = builder, solver
        # Some solvers refuse a model without a constraint, or an objective without a variable.
        self._zero = builder.real("zero")
        builder.require("is_zero", self._zero <= 0)

    def minimise(
        self,
        objective: Expression,
        limits: SolveLimits,
        *,
        start: Floats | None = None,
        fixed_at_zero: Sequence[Variable] = (),
        callbacks: Callbacks = NO_CALLBACKS,
    ) -> Outcome:
        """Solve the model. `start` is not passed on, and is the answer if the solver finds nothing."""
        model = self._builder.model
        model.del_component("objective")
        model.objective = pyo.Objective(expr=objective + self._zero)
        self._load(start)
        highs_before = [variable.ub for variable in fixed_at_zero]
        for variable in fixed_at_zero:
            variable.setub(0)
        condition, bound, solution = self._run(limits.seconds)
        for variable, high in zip(fixed_at_zero, highs_before, strict=True):
            variable.setub(high)
        if condition in _INFEASIBLE and start is None:
            bound = math.inf
        elif condition not in _OPTIMAL:
            bound = -math.inf
        solution = start if solution is None else solution
        if solution is not None:
            callbacks.on_solution(solution)
        callbacks.on_bound(bound)
        reached = math.inf if solution is None else float(pyo.value(model.objective))
        return Outcome(solution, reached, bound, condition in (*_OPTIMAL, *_INFEASIBLE))

    def _run(self, seconds: float) -> tuple[Any, float, Floats | None]:
        """Return why the solver stopped, its bound, and its solution if it has one."""
        model = self._builder.model
        options = {"timelimit": max(math.ceil(seconds), 1)} if seconds < math.inf else {}
        try:
            with LoggingIntercept(module="pyomo", level=logging.ERROR):  # it warns of every time limit
                results = self._solver.solve(model, load_solutions=False, **options)
                condition = results.solver.termination_condition
                if condition in _NO_SOLUTION or not len(results.solution):
                    return condition, -math.inf, None
                model.solutions.load_from(results)
        except subprocess.TimeoutExpired:
            return pyo.TerminationCondition.maxTimeLimit, -math.inf, None
        bound = results.problem.lower_bound
        # A bound above the solver's own solution was misread, as can happen to a constant in the objective.
        bound = min(bound, pyo.value(model.objective)) if isinstance(bound, int | float) else -math.inf
        return condition, bound, np.array([variable.value for variable in self._builder.variables], np.float64)

    def _load(self, solution: Floats | None) -> None:
        """Give every variable a value, since a solver sets only those that some constraint uses."""
        for column, variable in enumerate(self._builder.variables):
            low, high = variable.bounds
            nearest_to_zero = np.clip(0.0, -math.inf if low is None else low, math.inf if high is None else high)
            variable.set_value(float(nearest_to_zero if solution is None else solution[column]), skip_validation=True)
