"""Plan campaigns of GPU jobs ahead of time. The names in `__all__` are the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pulseplan import plots as plots
    from pulseplan.backtesting.backtest import backtest as backtest
    from pulseplan.backtesting.result import Backtest as Backtest
    from pulseplan.batch.exporting import export as export
    from pulseplan.data.campaigns import build_campaign as build_campaign
    from pulseplan.data.campaigns import load as load
    from pulseplan.data.campaigns.varying import vary as vary
    from pulseplan.data.examples.generated import generate as generate
    from pulseplan.data.schedules import read_schedule as read_schedule
    from pulseplan.exact_model import Model as Model
    from pulseplan.exact_model import build_model as build_model
    from pulseplan.exact_model import write_model as write_model
    from pulseplan.fronts import Front as Front
    from pulseplan.fronts import front as front
    from pulseplan.models.campaign import Campaign as Campaign
    from pulseplan.models.errors import InputError as InputError
    from pulseplan.models.errors import PulseplanWarning as PulseplanWarning
    from pulseplan.models.replay import Replay as Replay
    from pulseplan.models.replay import Violation as Violation
    from pulseplan.models.replay import replay as replay
    from pulseplan.models.schedule import Schedule as Schedule
    from pulseplan.models.simulation.disturbances import Disturbances as Disturbances
    from pulseplan.onsite.curtailing.answer import Curtailment as Curtailment
    from pulseplan.planning import plan as plan
    from pulseplan.research.comparing import compare as compare
    from pulseplan.research.decoding import Decoder as Decoder
    from pulseplan.research.decoding import lower_bound as lower_bound
    from pulseplan.research.pairing import paired as paired
    from pulseplan.resilience.reporting import report as report
    from pulseplan.resilience.robust import plan_robustly as plan_robustly
    from pulseplan.resilience.simulating import Simulation as Simulation
    from pulseplan.resilience.simulating import simulate as simulate
    from pulseplan.resilience.training import make_environment as make_environment
    from pulseplan.resilience.training import train as train
    from pulseplan.result import Result as Result
    from pulseplan.solvers.runtime.interface import Progress as Progress
    from pulseplan.solvers.runtime.interface import Stop as Stop
    from pulseplan.tracking.auditing import Audit as Audit
    from pulseplan.tracking.auditing import audit as audit
    from pulseplan.tracking.curtailing import curtail as curtail
    from pulseplan.tracking.replanning import Replan as Replan
    from pulseplan.tracking.replanning import replan as replan
    from pulseplan.watching.entry import watch as watch
    from pulseplan.watching.rounds import Round as Round

# Every import of a submodule runs this file, so a name's module is loaded only when the name is first used.
_MODULE_OF = {
    "Audit": "tracking.auditing",
    "Backtest": "backtesting.result",
    "Campaign": "models.campaign",
    "Curtailment": "onsite.curtailing.answer",
    "Decoder": "research.decoding",
    "Disturbances": "models.simulation.disturbances",
    "Front": "fronts",
    "InputError": "models.errors",
    "Model": "exact_model",
    "Progress": "solvers.runtime.interface",
    "PulseplanWarning": "models.errors",
    "Replan": "tracking.replanning",
    "Replay": "models.replay",
    "Result": "result",
    "Round": "watching.rounds",
    "Schedule": "models.schedule",
    "Simulation": "resilience.simulating",
    "Stop": "solvers.runtime.interface",
    "Violation": "models.replay",
    "audit": "tracking.auditing",
    "backtest": "backtesting.backtest",
    "build_campaign": "data.campaigns",
    "build_model": "exact_model",
    "compare": "research.comparing",
    "curtail": "tracking.curtailing",
    "export": "batch.exporting",
    "front": "fronts",
    "generate": "data.examples.generated",
    "load": "data.campaigns",
    "lower_bound": "research.decoding",
    "make_environment": "resilience.training",
    "paired": "research.pairing",
    "plan": "planning",
    "plan_robustly": "resilience.robust",
    "read_schedule": "data.schedules",
    "replan": "tracking.replanning",
    "replay": "models.replay",
    "report": "resilience.reporting",
    "simulate": "resilience.simulating",
    "train": "resilience.training",
    "vary": "data.campaigns.varying",
    "watch": "watching.entry",
    "write_model": "exact_model",
}
__all__ = [*_MODULE_OF, "plots"]


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module(f"{__name__}.plots")
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
