"""Events as people save them: text, CSV and arrays."""

import numpy as np
import pytest
from event_files import assert_same, random_events
from hypothesis import given
from hypothesis import strategies as st

import acgr
from acgr.errors import InputWarning

EVENTS = random_events(12, start=1_600_000_000_000_000)
HEADINGS = {"t": ["t", "Timestamp", "TIME"], "x": ["x", "X"], "y": ["y", "Y"], "p": ["p", "Polarity", "pol"]}


def spell_time(t, unit, decimal):
    digits = {"s": 6, "ms": 3}.get(unit)
    return f"{t // 10**digits}{decimal}{t % 10**digits:0{digits}}" if digits else f"{t}{'499' * (unit == 'ns')}"


@pytest.mark.parametrize("delimiter", [",", ", ", ";", "\t", " ", "   "])
@given(
    order=st.permutations("txyp"),
    unit=st.sampled_from(["s", "ms", "us", "ns"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from(["", "Recording 7", "# exported 2024-01-01, camera 2", "% comment", "sep=;"]),
    heading=st.sampled_from([None, "", "# "]),
    quote=st.sampled_from(["", '"']),
    flags=st.tuples(*[st.booleans()] * 5),
    spelling=st.integers(0, 5),
)
def test_any_spelling_gives_the_same_events(
    tmp_path_factory, delimiter, order, unit, newline, title, heading, quote, flags, spelling
):
    bom, signed, comma, final_newline, noise = flags
    decimal = "," if comma and ("," not in delimiter or quote) else "."
    lines, options = [title], {"columns": ",".join(order), "time_unit": unit}
    if heading is not None:
        names = {name: spelt[spelling % len(spelt)] for name, spelt in HEADINGS.items()}
        names["t"] += [f"_{unit}", f" [{unit}]", f" ({unit})"][spelling % 3]
        lines.append(heading + delimiter.join(quote + names[name] + quote for name in order))
        options = {}
    for t, x, y, p in EVENTS.tolist():
        cells = {"t": spell_time(t, unit, decimal), "x": x, "y": y, "p": 2 * p - 1 if signed else p}
        lines.append(delimiter.join(f"{quote}{cells[name]}{quote}" for name in order))
    if noise:
        lines[5:5] = ["", "# a note", delimiter * 3]
    path = tmp_path_factory.getbasetemp() / "spelt.csv"
    path.write_bytes((newline.join(lines) + newline * final_newline).encode("utf-8-sig" if bom else "utf-8"))
    assert_same(acgr.open(path, size="64x48", **options).events(), EVENTS)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("1 2 3 1\n", {}, "--columns.*--time-unit"),
        ("t,x,y,p\n1,2,3,1\n", {}, "--time-unit"),
        ("t_us,x,y,p\n1,2,3,1\n", {"time_unit": "s"}, "gives its times in us"),
        ("t_us,x,y,p\n1,2,3,1\n", {"columns": "x,y,t,p"}, "names its columns"),
        ("1 2 3 1 0\n", {"columns": "t,x,y,p"}, "its 5 columns"),
        ("t,x,y,p\n0.003811,2,3,1\n", {"time_unit": "us"}, "do not look like us"),
        ("t_us,x,y,p\n#DIV/0!,2,3,1\n5,2,3,1\n", {}, "line 2: '#DIV/0!'"),
        ("t_us,x,y,p\n1,2,3,1\n\n5,nan,3,1\n", {}, "line 4: 'nan'"),
        ("t_us,x,y,p\n1,2,3,1\n5,2,1\n6,2,3,1\n", {}, "line 3 has 3 fields"),
        ("t_us;x;y;p\n3,811;2;3;1\n", {}, "decimals or thousands"),
        ("t_us,x,y,p\n1,2.5,3,1\n", {}, "x must be a whole number"),
        ("t_us,x,y,p\n1,2,3,255\n", {}, "polarity must be"),
        ("t_s,x,y,p\n0,2,3,1\n9000000,2,3,1\n", {}, "7 days; is the unit right"),
        ("t\0,\0x\0", {}, "UTF-16"),
    ],
)
def test_the_cause_is_named(tmp_path, text, options, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(acgr.InputError, match=f"a.csv: .*{message}"):
        acgr.open(tmp_path / "a.csv", size="64x48", **options)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("64 48\n0.000007 2 3 1\n", {"columns": "txyp", "time_unit": "s"}),
        (",t_us,x,y,p\n0,7,2,3,True\n", {"size": (64, 48)}),
        ("cam0 7 2 3 1 # note\n", {"size": [64, 48], "columns": "name,t,x,y,p", "time_unit": "us"}),
    ],
)
def test_a_size_line_and_unused_columns(tmp_path, text, options):
    (tmp_path / "a.txt").write_text(text)
    recording = acgr.open(tmp_path / "a.txt", **options)
    assert (recording.width, recording.height, recording.events().tolist()) == (64, 48, [(7, 2, 3, 1)])


@pytest.mark.parametrize("order", "CF")
def test_plain_arrays_on_disk_and_in_memory(tmp_path, order):
    table = np.array([EVENTS["x"], EVENTS["y"], EVENTS["t"] / 1e6, 2 * EVENTS["p"] - 1]).T.copy(order)
    np.save(tmp_path / "a.npy", table)
    for source in (table, tmp_path / "a.npy"):
        assert_same(acgr.open(source, size="64x48", columns="x,y,t,p", time_unit="s").events(), EVENTS)
    with pytest.raises(acgr.InputError, match="transpose"):
        acgr.open(table.T, size="64x48")


def test_the_field_names_of_inivation_s_library():
    events = EVENTS.astype([("timestamp", "i8"), ("x", "i2"), ("y", "i2"), ("polarity", "?")])
    assert_same(acgr.open(events, size="64x48").events(), EVENTS)


def test_pickles_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}]))
    with pytest.raises(acgr.InputError, match="pickled"):
        acgr.open(tmp_path / "a.npy")


def test_a_last_line_that_stops_in_a_number(tmp_path):
    (tmp_path / "a.csv").write_text("t_us,x,y,p\n1,2,3,1\n2,2,3,-")
    with pytest.warns(InputWarning, match="cut short"):
        assert len(acgr.open(tmp_path / "a.csv", size="64x48").events()) == 1
