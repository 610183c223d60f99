import csv
import io

import pytest

from keras_constraints.storage.csv_output import write_csv


def round_trip(value):
    stream = io.StringIO()
    write_csv(stream, ["id"], [[value]])
    _, (cell,) = csv.reader(io.StringIO(stream.getvalue()))
    return cell


@pytest.mark.parametrize("value", ["=1+1", "+A1", "-1+A1", "@SUM(A1)", "\t=1", "＝1"])
def test_formulas_become_text(value):
    assert round_trip(value) == "'" + value


@pytest.mark.parametrize("value", ["007", "-1", "+2.5e-3", "-", "NA", 'a,"b"\nc', -0.5])
def test_ordinary_values_are_unchanged(value):
    assert round_trip(value) == str(value)


def test_output_is_utf_8_whatever_the_console():
    stream = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n")
    write_csv(stream, ["id"], [["注文"], ["a\r=1"]])
    stream.flush()
    assert stream.buffer.getvalue().decode() == 'id\n注文\n"a\n=1"\n'
