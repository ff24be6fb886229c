"""Training and sweeping beside PyTorch."""

import numpy as np
from joblib.externals.loky import get_reusable_executor

import omtoolkit as om
from benchmarks.measuring import Measured, against, fastest, heading, isolated, noise, require
from omtoolkit.runtime.model import Array, Model
from scripts.networks import Network

CONFIG = om.TrainConfig(optimizer="adam", batch_size=64, epochs=5)


def task(name: str, count: int = 2048) -> tuple[Model, Array, Array]:
    if name == "dense":
        network = Network(640).dense(128).dense(128).dense(128).dense(128)
    else:
        network = (
            Network(28, 28, 1).conv(8, (3, 3)).pool(2, 2).conv(16, (3, 3)).pool(2, 2).dense(32)
        )
    model = network.classify(10)
    return model, noise(model, count), np.random.default_rng(0).integers(0, 10, count)


def _our_run(name: str) -> Measured:
    model, x, labels = task(name)
    timed = fastest(lambda: om.train(model, (x, labels), om.TrainPlan.last(0), CONFIG))
    return timed._replace(result=timed.result.history["loss"].iloc[-1])


def _their_run(name: str) -> Measured:
    from benchmarks import pytorch_peer

    model, x, labels = task(name)
    return fastest(lambda: pytorch_peer.train(model, x, labels, CONFIG))


def run() -> None:
    heading("160 Adam steps at batch 64", "omtoolkit", "PyTorch", "Ratio", "Last loss")
    for name, label in (("dense", "dense 640-128x4-10"), ("cnn", "28x28 CNN")):
        ours, peer = isolated(_our_run, name), isolated(_their_run, name)
        require(abs(ours.result - peer.result) < 0.05, f"{name}: {ours.result}, {peer.result}")
        against(label, ours, peer, f"{ours.result:.3f}, {peer.result:.3f}")


def _our_sweep(n_jobs: int) -> Measured:
    watch = om.examples.watch()
    timed = fastest(lambda: om.sweep(*watch, search="exhaustive", n_jobs=n_jobs).table, 1)
    get_reusable_executor().shutdown()  # Or this process would wait for its idle workers to expire.
    trained = timed.result[timed.result["state"] == "trained"]
    scores = dict(zip(trained["plan"].map(str), trained["cross_entropy"], strict=True))
    return timed._replace(result=scores)


def _their_sweep(plans: list[str]) -> Measured:
    from benchmarks import pytorch_peer

    return fastest(
        lambda: pytorch_peer.sweep([*map(om.TrainPlan.parse, plans)], om.TrainConfig()), 1
    )


def run_sweeps() -> None:
    heading("Exhaustive watch sweep", "omtoolkit", "Peer", "Ratio", "Agreement")
    alone, paired = isolated(_our_sweep, 1), isolated(_our_sweep, 2)
    require(alone.result == paired.result, "one worker and two")
    against("two workers against one", paired, alone, "identical")
    peer = isolated(_their_sweep, list(alone.result))
    gaps = [abs(score - peer.result[plan]) for plan, score in alone.result.items()]
    require(np.median(gaps) < 0.005 and max(gaps) < 0.1, "the sweep's cross-entropies")
    agreement = f"cross-entropy within {np.median(gaps):.4f} (median), {max(gaps):.3f} (worst)"
    against(f"{len(gaps)} plans against PyTorch", alone, peer, agreement)
