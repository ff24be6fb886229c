"""Tables as a terminal captures them: under a banner, and with any line ending."""

import pandas as pd
import pytest

import omtoolkit as om
from scripts.networks import Network

MODEL = Network(2).classify(2)
ROWS = ["11,2,0", "13,4,1", "15,6,0", "17,8,1", "19,9,1"]
ENDINGS = ["\n", "\r\n", "\r", "\n\r", "\r\r\n"]
BANNERS = [
    ["boot", "imu ok", "logging"],
    ["title", "", "more", ""],
    ['"logger', "ready"],
    ['"logger', "", 'type "go" now'],
    ['"a title in', 'two lines"'],
    ["form\ffeed", "next\x85line\u2028"],
]


def log(folder, lines, ending):
    (folder / "log.csv").write_bytes("".join(line + ending for line in lines).encode())
    return folder / "log.csv"


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("banner", BANNERS)
@pytest.mark.parametrize("gap", [",", " "])
def test_no_row_is_lost(tmp_path, ending, banner, gap):
    table = [line.replace(",", gap) for line in ("a,b,label", "", *ROWS)]
    data = om.load_data(MODEL, log(tmp_path, banner + table, ending))
    assert data.inputs[0][:, 0, 0].tolist() == [11, 13, 15, 17, 19]
    assert data.targets[0][:, 1].tolist() == [0, 1, 0, 1, 1]


def test_the_banner_and_the_table_may_end_their_lines_differently(tmp_path):
    lines = ["boot\r", "ok\n\r", "go\r\r\n", "\r\n", *(f"{row[:-2]}\n" for row in ROWS)]
    data = om.load_data(MODEL, log(tmp_path, lines, ""))
    assert data.inputs[0][:, 0, 0].tolist() == [11, 13, 15, 17, 19]


def test_a_header_may_wrap_within_its_quotes(tmp_path):
    data = om.load_data(MODEL, log(tmp_path, ['"a', '(g)",b,label', *ROWS], "\r\n"))
    assert (data.columns, len(data)) == (("a\n(g)", "b"), 5)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(
    ("last", "message"),
    [("1,x,0", "line 64, column 'b'"), ("1,2,0,4", "line 64"), ("1\x002,2,0", "NUL")],
)
def test_a_broken_row_far_down_is_refused(tmp_path, ending, last, message):
    with pytest.raises(om.ToolkitError, match=message):
        om.load_data(MODEL, log(tmp_path, ["boot", "", "a,b,label", *ROWS * 12, last], ending))


def test_lists_in_cells_are_refused():
    with pytest.raises(om.ToolkitError, match=r"np\.stack"):
        om.load_data(MODEL, pd.DataFrame({"window": [[1, 2], [3, 4]]}))
