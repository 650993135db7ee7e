import re
import tracemalloc
from base64 import b64decode

import numpy as np
import pandas as pd

from gridest.report.stream_page import STEPS, Scans, write_stream_report
from tests.report import runs

SPELL = range(1001, 1004)


def write_stream(out, scans, buses=0):
    """A stream's files, with one spell of trouble and one scan that took many rounds."""
    time = [f"<t{scan}>" for scan in range(scans)]
    sound = ~np.isin(range(scans), SPELL)
    table = {"time": time, "trusted": sound, "converged": True, "rounds": 10, "bytes_sent": 500}
    table |= {"objective": 90.0, "degrees_of_freedom": 100, "bad_readings": 0, "bad_meters": ""}
    table |= {"unobservable_buses": "", "problems": np.where(sound, "", "area <i> fell silent")}
    frame = pd.DataFrame(table)
    frame.loc[7, ["rounds", "bad_readings", "bad_meters"]] = 77, 2, "5 9"
    frame.to_csv(out / "scans.csv", index=False)
    for name in ("vm_pu", "va_degree") if buses else ():
        values = np.where(sound[:, None], np.ones(buses), np.nan)
        pd.DataFrame(values, pd.Index(time, name="time")).to_csv(out / f"{name}.csv")


def test_the_report_names_the_times_with_trouble(tmp_path):
    write_stream(tmp_path, 2000, buses=12)
    write_stream_report(tmp_path, "<case>", "gridest x --scans y")
    page = runs.Page((tmp_path / "report.html").read_text("utf-8"))
    assert page.ids == ["verdict", "voltages", "health", "problems", "meters", "settings"]
    assert "3 of 2,000 scans" in page.text
    assert "<t1001> to <t1003>: area <i> fell silent" in page.text


def test_areas_that_keep_their_voltages_still_get_a_report(tmp_path):
    write_stream(tmp_path, 8)
    write_stream_report(tmp_path, "case", "")
    page = runs.Page((tmp_path / "report.html").read_text("utf-8"))
    assert "Trusted:" in page.text
    assert "voltages" not in page.ids


def test_no_panel_is_drawn_for_what_the_model_or_the_method_lacks(tmp_path):
    write_stream(tmp_path, 8, buses=3)
    scans = pd.read_csv(tmp_path / "scans.csv").assign(objective=np.nan)
    scans.to_csv(tmp_path / "scans.csv", index=False)
    write_stream_report(tmp_path, "case", "", has_magnitudes=False)
    images = re.findall(r'base64,([^"]+)', (tmp_path / "report.html").read_text("utf-8"))
    voltages, health = (b64decode(image).decode() for image in images)
    assert "angle" in voltages and "magnitude" not in voltages
    assert ">rounds<" in health and "objective" not in health and "unobservable" not in health


def test_a_long_stream_keeps_its_spikes_in_flat_memory(tmp_path):
    peaks = []
    for count in (STEPS, 8 * STEPS):
        write_stream(tmp_path, count)
        tracemalloc.start()
        scans = Scans(tmp_path / "scans.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
    assert 77 in scans.series.high
    assert scans.totals["rounds"] == 10 * count + 67
    assert np.flatnonzero(scans.has_problem).tolist() == [SPELL[0] // 8]
