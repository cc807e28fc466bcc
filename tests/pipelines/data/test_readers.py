import openpyxl
import pandas as pd
import pytest

from privaudit.audit.schema.errors import InputError, without_credentials
from privaudit.pipelines.config.job import Data, read_job
from privaudit.pipelines.config.request import Request
from privaudit.pipelines.data.columns import Expected, Layout
from privaudit.pipelines.data.readers.formats import read_data
from privaudit.pipelines.data.readers.ids import read_ids
from privaudit.pipelines.state.store import Store

DATA = Data(label="outcome", id="id")
CLEAN = 'id,pay,town,outcome\n00123,1234.5,Köln,NA\n124,,"Paris, TX",yes\n125,0.25,,yes\n'
SEMICOLONS = "id;pay;town;outcome\n00123;1.234,5;Köln;NA\n124;;Paris, TX;yes\n125;0,25;;yes\n"
FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS,
    "Excel's separator line": "sep=;\n" + SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Export of May, 2024\n\n" + CLEAN,
    "padded title and empty rows": "Export,,,\n,,,\n"
    + CLEAN.replace("124,", ",,,\n\n124,")
    + ",,,\n",
    "upper-case header": CLEAN.replace("id,pay,town,outcome", "ID,Pay,TOWN, Outcome "),
    "an index in front": "".join(
        f"{'a,b' if n else ','},{line}\n" for n, line in enumerate(CLEAN.splitlines())
    ),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "a repeated header": CLEAN.replace("124,", "\ufeffID,pay,town,outcome\n124,"),
    "a row of units": CLEAN.replace("outcome\n", "outcome\n,EUR,,\n"),
    "a total": CLEAN + "Total,1234.75,,\n",
    "a total and a mean, with decimal commas": SEMICOLONS + "Summe;1.234,75;;\nMean:;617,38;;\n",
}


def read(path, text, encoding="utf-8"):
    (path / "data.csv").write_bytes(text.encode(encoding))
    file = read_data(path / "data.csv", DATA)
    return Layout.of(file, DATA, Expected({"pay": "double", "town": "string"})).records(file)


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, form):
    found = read(tmp_path, FORMS[form])
    assert found.ids.tolist() == ["00123", "124", "125"]
    assert found.labels.tolist() == ["NA", "yes", "yes"]
    expected = pd.DataFrame({"pay": [1234.5, None, 0.25], "town": ["Köln", "Paris, TX", None]})
    pd.testing.assert_frame_equal(found.inputs, expected)


def test_lines_that_look_like_empty_rows_are_kept_inside_a_quoted_cell(tmp_path):
    cell = 'Dear "Sir",\n  \n,,,\n\nyours'
    quoted = cell.replace('"', '""')
    found = read(tmp_path, f'id,pay,town,outcome\n1,2,5" wide,no\n,,,\n2,3,"{quoted}",yes\n  \n')
    assert found.inputs.town.tolist() == ['5" wide', cell]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_units_a_second_header_and_a_row_of_sums_are_no_records(tmp_path, suffix):
    header, rows = ["age", "pay", "outcome"], [[20 + n, 1.5 * n, n % 2] for n in range(12)]
    sums = [sum(column) for column in zip(*rows, strict=True)]
    sheet = pd.DataFrame(
        [["years", "EUR", "0/1"], *rows[:5], header, *rows[5:], sums], columns=header
    )
    (sheet.to_csv if suffix == ".csv" else sheet.to_excel)(tmp_path / f"data{suffix}", index=False)
    table = read_data(tmp_path / f"data{suffix}", Data()).table
    pd.testing.assert_frame_equal(table, pd.DataFrame(rows, columns=header))


@pytest.mark.parametrize(
    "text",
    [
        "grade,pay\naverage,1\ngood,3\naverage,2\n",  # a value of other rows too
        "town,pay\nKöln,?\nBonn,1\nUlm,2\nKiel,3\n",  # one unknown cell
        "text\nfirst\nsecond\nTotal\n",
        "a,b\n1,1\n2,2\n3,3\n",  # a sum by chance
        "a,b\n" + "0,0\n" * 12 + "1,1\n1,1\n",
    ],
)
def test_a_record_that_resembles_a_total_or_units_is_kept(tmp_path, text):
    (tmp_path / "data.csv").write_text(text, encoding="utf-8")
    assert len(read_data(tmp_path / "data.csv", Data()).table) == text.count("\n") - 1


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ('id,pay,town,outcome\n1,"1,234",a,yes\n', "utf-8", "decimal comma or a thousands"),
        ("id;pay;town;outcome\n1;1.234;a;yes\n", "utf-8", "decimal point or a thousands"),
        (CLEAN, "cp1252", "not UTF-8"),
        (CLEAN.replace("town", "pay"), "utf-8", "two columns called 'pay'"),
        (CLEAN + "126,1,Paris,TX,yes\n", "utf-8", "more cells than its header"),
        (CLEAN + "Total,99,,\n", "utf-8", "data row 4: it is called a total"),
        ("\n\n", "utf-8", "no rows"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(tmp_path, text, encoding, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text, encoding)


@pytest.mark.parametrize(("other", "pay"), [("0,5", 1234), ("0.5", 1.234)])
def test_another_column_settles_what_a_point_means(tmp_path, other, pay):
    found = read(tmp_path, f"id;pay;town;rate;outcome\n1;1.234;a;{other};yes\n")
    assert found.inputs.pay.tolist() == [pay]


def test_json_lines_keep_ids_as_text_and_name_a_broken_line(tmp_path):
    path = tmp_path / "data.jsonl"
    path.write_text('{"id": "00123"}\n\n')
    assert read_data(path, DATA).table.id.tolist() == ["00123"]
    path.write_text('{"id": "00123"}\n[1]\n')
    with pytest.raises(InputError, match="line 2"):
        read_data(path, DATA)


def test_a_job_s_paths_start_at_its_folder_and_options_override_it(tmp_path):
    (tmp_path / "job.yaml").write_text(
        "data: {members: a.csv, label: no, id: id}\nseed: 3\naudit: {references: 6}"
    )
    given = {("job", "data", "id"): "key", ("job", "audit", "workers"): 1}
    job = Request.of(given).with_job(tmp_path / "job.yaml").job
    assert (job.data.members, job.data.label, job.data.id) == (tmp_path / "a.csv", "no", "key")
    assert (job.audit.references, job.audit.workers, job.audit.seed) == (6, 1, 3)


def test_the_key_is_made_once_and_a_weak_one_is_refused(tmp_path, monkeypatch):
    def key(home):
        monkeypatch.setenv("PRIVAUDIT_HOME", str(tmp_path / home))
        return Store().key.fingerprint

    monkeypatch.delenv("PRIVAUDIT_KEY", raising=False)
    assert key("a") == key("a") != key("b")
    assert (tmp_path / "a/key").stat().st_mode & 0o777 == 0o600
    monkeypatch.setenv("PRIVAUDIT_KEY", "1234")
    with pytest.raises(InputError, match="too short"):
        key("a")


ROWS = [
    ["id", "pay", "town", "outcome"],
    [123, 1234.5, "Köln", "NA"],
    ["124", None, "Paris, TX", "yes"],
    [],
    [125, 0.25, None, "yes"],
]


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        for cell in sheet["A"]:
            cell.number_format = "00000" if cell.value == 123 else "General"
    book.save(path / "data.xlsx")
    return path / "data.xlsx"


def test_a_workbook_with_a_title_and_a_sheet_of_notes_reads_like_a_clean_file(tmp_path):
    file = read_data(workbook(tmp_path, [["Notes"]], [["Export; May"], [], *ROWS]), DATA)
    found = Layout.of(file, DATA, Expected({"pay": "double", "town": "string"})).records(file)
    assert found.digest == read(tmp_path, CLEAN).digest
    assert list(read_ids(workbook(tmp_path, [row[:1] for row in ROWS]), ["id"]).lines) == [
        "00123",
        "124",
        "125",
    ]


@pytest.mark.parametrize(
    ("sheets", "cause"),
    [([ROWS, ROWS], "2 sheets"), ([[*ROWS, [126, "=B2*2", "a", "no"]]], "B6 was never calculated")],
)
def test_an_unclear_workbook_is_refused(tmp_path, sheets, cause):
    with pytest.raises(InputError, match=cause):
        read_data(workbook(tmp_path, *sheets), DATA)


@pytest.mark.parametrize(
    "text",
    [
        "a: " + "[" * 5000 + "]" * 5000,
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
        "a: &a [*a]",
        "a: " + "x" * 2_000_000,
    ],
    ids=["deep", "aliases", "circle", "large"],
)
def test_settings_past_the_limits_are_refused(tmp_path, text):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(InputError, match="limit"):
        read_job(tmp_path / "job.yaml")


def test_data_past_the_limits_is_refused_before_it_is_read(tmp_path):
    with (tmp_path / "data.csv").open("wb") as file:
        file.truncate(2**35)
    (tmp_path / "data.jsonl").write_text('{"a": ' + "[" * 100_000)
    for name, cause in (("data.csv", "limit is 16,384 MiB"), ("data.jsonl", "nested too deeply")):
        with pytest.raises(InputError, match=cause):
            read_data(tmp_path / name, DATA)


def test_an_address_loses_whatever_is_secret_in_it():
    text = "postgresql://u:p@ss@db/x?password=abc&sslmode=on https://s3/k?X-Amz-Signature=f00 end"
    assert (
        without_credentials(text)
        == "postgresql://db/x?password=…&sslmode=on https://s3/k?X-Amz-Signature=… end"
    )


def test_a_measurement_that_is_given_as_the_label_shows_no_header(tmp_path):
    (path := tmp_path / "bare.csv").write_text("Anna,31,24.5\nBo,20,21.0\nCy,45,30.5\n")
    data = Data(label="24.5")
    with pytest.raises(InputError, match="seems to start with a record"):
        Layout.of(read_data(path, data), data, Expected())
