"""bench/page.py, which writes the figures of docs/benchmarks.md."""

import re
import sys

from product import ROOT, run

SCRIPT = ROOT / "bench" / "page.py"


def test_only_the_parts_that_ran_are_replaced(tmp_path):
    (tmp_path / "echo.py").write_text("import sys; print(*sys.argv[1:], r'\\1')")
    (tmp_path / "fails.py").write_text("print('half'); raise SystemExit(1)")
    commands = [f"{tmp_path}/{words}" for words in ("fails.py", "echo.py test.txt", "echo.py 7")]
    page = tmp_path / "page.md"
    before = "".join(f"Prose.\n<!-- {command} -->\nold\n<!-- end -->\n" for command in commands)
    page.write_text(before)
    result = run(sys.executable, SCRIPT, "--page", page, "--data", tmp_path, check=False)
    assert result.returncode == 1 and "fails.py" in result.stderr
    assert "has no test.txt" in result.stdout
    assert page.read_text() == f"`bench/{commands[2]}`: 7 \\1".join(before.rsplit("old", 1))


def test_the_page_names_scripts_that_exist_and_closes_each_part():
    pages = "".join(page.read_text() for page in (ROOT / "docs").glob("*benchmarks.md"))
    comments = re.findall(r"^<!-- (\S+)", pages, re.M)
    assert set(comments[1::2]) == {"end"} and len(comments) % 2 == 0
    assert all((ROOT / "bench" / script).exists() for script in comments[::2])
