"""ONE's training-configure tool, as a sweep."""

from dataclasses import dataclass
from typing import Any

from omtoolkit.data import load_data
from omtoolkit.runtime.model_files import load
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError
from omtoolkit.runtime.training.config import TrainConfig
from omtoolkit.runtime.training.plan import require_plan_path
from omtoolkit.search.results import SweepResult
from omtoolkit.search.sweeping import sweep

_UPSTREAM_METRICS = {
    "MSE_METRICS": "mse",
    "MAE_METRICS": "mae",
    "CROSS_ENTROPY_METRICS": "cross_entropy",
    "ACCURACY": "accuracy",
    "SPARSE_CROSS_ENTROPY_ACCURACY": "sparse_accuracy",
}


@dataclass
class TrainData:
    """The settings record of ONE's tool, with its fields and defaults. A count of 0 means all."""

    circle_model_path: files.PathLike | None = None
    wof_file_path: files.PathLike | None = None
    output_tool_file_path: files.PathLike | None = None
    input_input_train_data_path: files.PathLike | None = None
    input_target_train_data_path: files.PathLike | None = None
    input_input_test_data_path: files.PathLike | None = None
    input_target_test_data_path: files.PathLike | None = None
    num_train_data_samples: int = 0
    num_test_data_samples: int = 0
    metrics_to_check_best_config: str = "mse"
    acceptable_diff: float = 0.01
    memory_above_restriction: int = 0  # The budget in bytes; 0 for none.


def configure(settings: TrainData, config: TrainConfig | None = None, **terms: Any) -> SweepResult:
    """Sweep, and write the best plan as the device's train config file. `terms` go to `sweep`."""
    paths = {name: path for name, path in vars(settings).items() if name.endswith("_path")}
    if missing := [name for name, path in paths.items() if not path and name != "wof_file_path"]:
        raise ToolkitError(f"TrainData needs {', '.join(missing)}")
    output = paths.pop("output_tool_file_path")
    files.require_writable(output, *paths.values(), terms.get("journal"))
    require_plan_path(output)
    model = load(paths["circle_model_path"], settings.wof_file_path or None)
    train = load_data(
        model,
        settings.input_input_train_data_path,
        settings.input_target_train_data_path,
        samples=settings.num_train_data_samples or None,
    )
    test = load_data(
        model,
        settings.input_input_test_data_path,
        settings.input_target_test_data_path,
        samples=settings.num_test_data_samples or None,
        like=train,
    )
    metric = settings.metrics_to_check_best_config
    result = sweep(
        model,
        train,
        test,
        config,
        budget=settings.memory_above_restriction or None,
        metric=_UPSTREAM_METRICS.get(metric, metric),
        acceptable_diff=settings.acceptable_diff,
        **terms,
    )
    if result.is_complete:
        result.best.plan.save(output)
    return result
