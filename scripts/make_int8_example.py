"""Train and quantize the bundled int8 model: `python -m scripts.make_int8_example`."""

import warnings

import numpy as np

import omtoolkit as om
from omtoolkit.examples import WATCH_FOLDER
from omtoolkit.runtime.model import Model
from scripts.networks import Network
from scripts.quantizing import quantized


def untrained() -> Model:
    network = Network(50, 6, 1).conv(12, (3, 3), "SAME").pool(2, 1)
    shortcut = network.tip
    network.depthwise((3, 3)).conv(12, (1, 1), activation="NONE").add(shortcut)
    return network.conv(24, (3, 6)).pool(23, 1, "AVERAGE_POOL_2D").classify(7)


def main() -> None:
    _, train, (x, y) = om.examples.watch()
    config = om.TrainConfig(learning_rate=0.004, batch_size=32, epochs=30, shuffle=True)
    with warnings.catch_warnings(action="ignore", category=om.DeviceWarning):
        trained = om.train(untrained(), train, om.TrainPlan.last(0), config).model
    model = quantized(trained, train[0])
    om.save(model, WATCH_FOLDER / "residual_int8.circle")
    for name, output in (
        ("float", om.predict(trained, x)),
        ("int8", om.predict(model, om.quantize_input(model, x))),
    ):
        print(f"{name} test accuracy: {np.mean(output.argmax(axis=1) == y.argmax(axis=1)):.1%}")


if __name__ == "__main__":
    main()
