"""Run in an empty folder, with the Python of a fresh install: is the whole product there?"""

import json
import subprocess
import sys
from pathlib import Path

import matplotlib

import omtoolkit as om
from omtoolkit.cli.serving import copy_notebooks

matplotlib.use("agg")
package = Path(om.__file__).parent
assert "site-packages" in package.parts, package
for name in (
    "py.typed",
    "examples/watch/DATA_LICENSE",
    "examples/motion/motion.npz",
    "examples/wearers/DATA_LICENSE",
    "widgets/static/voila/templates/omtoolkit/index.html.j2",
):
    assert (package / name).is_file(), name

subprocess.run([Path(sys.executable).with_name("omtoolkit"), "demo"], check=True)
assert om.TrainPlan.load("omtoolkit-demo/plan.bin").ranks == {2: "all", 7: "all"}
assert Path("omtoolkit-demo/firmware-learner/net.c").is_file()
om.export(om.examples.watch_int8(), "generated", om.TrainPlan.last(2), target="c")

notebooks = copy_notebooks("notebooks")
assert len(notebooks) == 8, notebooks
for notebook in notebooks:
    scope: dict[str, object] = {}
    for cell in json.loads(notebook.read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), scope)

# A widget keeps its errors to itself, so ask.
dashboard = om.explore(*om.examples.watch(), om.TrainConfig(epochs=2))
for part in (dashboard.trainer, dashboard.sweeper):
    part.start()
    part.wait()
assert not [part.error for part in dashboard.tabs.children if part.error]
print("the install is whole")
