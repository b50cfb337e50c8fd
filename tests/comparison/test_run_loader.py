import pytest

import memrl


@pytest.mark.parametrize(
    ("file_name", "corrupt_text"),
    [
        ("config.yaml", lambda text: ""),
        ("config.yaml", lambda text: text + "x: !!python/object/apply:print [ran]"),
        ("config.yaml", lambda text: text.replace("seed", "weed")),
        ("summary.json", lambda text: text[:20]),
        ("summary.json", lambda text: "[]"),
        ("summary.json", lambda text: text.replace('"return_mean": 1.0', '"return_mean": NaN')),
        ("episodes.csv", lambda text: ""),
        ("episodes.csv", lambda text: text.rsplit("\n", 2)[0]),
        ("episodes.csv", lambda text: text.replace("3.5", "nan")),
        ("episodes.csv", lambda text: text.replace("3.5", "many")),
        ("episodes.csv", lambda text: text.replace(",", ";").replace(".", ",").replace("1000", "1.000")),
        ("evaluations.csv", lambda text: text + "500,5.0,5,1"),
    ],
)
def test_load_run_reports_corrupt_file(write_run, runs_directory, file_name, corrupt_text):
    write_run(0)
    file = write_run(1) / file_name
    file.write_text(corrupt_text(file.read_text()))

    comparison = memrl.compare(runs_directory)

    assert [run.seed for run in comparison.groups[0].runs] == [0]
    (note,) = comparison.notes
    assert note.startswith(f"Left out {file.parent}: {file_name} is corrupt (")
    assert "\n" not in note


def collect_results(run_directory):
    comparison = memrl.compare(run_directory)
    curves = [comparison.curve("dqn (training)", measure) for measure in ("return", "failures", "evaluation")]
    return comparison.rows(), comparison.at(500).rows(), [curve.values.tolist() for curve in curves]


CSV_REFORMATTERS = {
    "bom_and_crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "decimal_commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted": lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
    "empty_rows": lambda text: text.replace("\n", "\n,,,,,,\n"),
    "extra_column": lambda text: text.replace("\n", ",a remark\n"),
    "reversed_rows": lambda text: "\n".join([text.splitlines()[0], *text.splitlines()[:0:-1]]),
}


@pytest.mark.parametrize("reformat_csv", CSV_REFORMATTERS.values(), ids=CSV_REFORMATTERS)
def test_load_run_accepts_csv_saved_by_spreadsheet(write_run, reformat_csv):
    run_directory = write_run(score=None, evaluations=[(500, -2.5), (750, 1.5)])
    expected = collect_results(run_directory)
    for file in run_directory.glob("*.csv"):
        file.write_bytes(reformat_csv(file.read_text()).encode())
    assert collect_results(run_directory) == expected
