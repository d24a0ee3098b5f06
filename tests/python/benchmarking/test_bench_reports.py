"""`kiln bench show` and `diff`, which are the C program's, and the page in a real browser."""

import html
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kiln
from kiln.bench import BenchResult, DeviceInfo, Failure, KernelResult

ODD = '<img src=x onerror="document.title=1">&amp;'
C_PROGRAM = Path(kiln.__file__).with_name("kiln")
BROWSER = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)

# The page itself may run no script, so this one frames it and reports what the browser made of it.
INSPECTOR = """<iframe src="report.html" width="1000" height="800"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = (selector, from = page) => [...from.querySelectorAll(selector)];
  const box = element => element.getBoundingClientRect();
  const inside = (a, b) => a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom;
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title,
    names: all("tbody th").map(cell => cell.innerText),
    outside: all("script, img, link, [src], [href]").length + frames[0].performance.getEntriesByType("resource").length,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    clipped: all(".plot").some(plot => all("circle, text", plot).some(part => !inside(box(part), box(plot)))),
    heights: all(".plot").map(plot => all("circle", plot).map(dot => -box(dot).top)),
    colors: new Set(all(".plot polyline").map(line => getComputedStyle(line).stroke)).size,
    bars: all("td rect").map(bar => box(bar).width),
  });
};
</script>"""


def sweep(slowdown=1.0, gpu="NVIDIA H100"):
    results = [
        KernelResult(name, {"N": n}, [n * factor * (1 + i % 5 / 1000) for i in range(30)], bytes_per_iter=10**9)
        for n in (1, 2, 4)
        for name, factor in [("plain", slowdown), (ODD, 1.5)]
    ]
    return BenchResult(ODD, results, DeviceInfo(gpu), failures=[Failure("broken", {"N": 4}, "</table>")])


def command(*words, program=(C_PROGRAM,)):
    return subprocess.run([*program, "bench", *words], capture_output=True, text=True)


def test_diff():
    old = sweep()
    BenchResult("b", old.kernel_results, old.device).save("old.json")
    BenchResult("b", old.kernel_results[1:], old.device).save("fewer.json")
    sweep(1.02).save("close.json"), sweep(1.08).save("slow.json"), sweep(gpu="NVIDIA H200").save("other.json")
    Path("cut.json").write_text(Path("old.json").read_text()[:300])
    for words, status, cause in [
        ("close.json", 0, ""),
        ("close.json --threshold 1 --drift 0", 1, "3 of 6 cases regressed"),
        ("close.json --threshold 1", 0, ""),
        ("slow.json", 1, "3 of 6 cases regressed"),
        ("slow.json --threshold 10", 0, ""),
        ("fewer.json", 1, "1 of 6 cases regressed"),
        ("other.json", 1, "different devices: NVIDIA H100 and NVIDIA H200"),
        ("cut.json", 1, "cut.json: line"),
        ("absent.json", 1, "absent.json"),
        ("", 1, "usage"),
    ]:
        done = command("diff", "old.json", *words.split())
        assert (done.returncode, done.stderr.count("\n")) == (status, status) and cause in done.stderr


def test_one_command_serves_c_and_python(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(kiln.__file__).parents[1]))
    sweep().save("r.json")
    installed = (sys.executable, "-m", "kiln")
    assert "slower: +50.0%" in command("show", "r.json", "-o", "r.csv", program=installed).stdout
    assert Path("r.csv").read_text().startswith("kernel_id,N,median_ms")
    assert "--remote FLAVOR" in command("quick", "--help", program=installed).stdout
    assert "pip install" in command("quick").stderr


@pytest.mark.skipif(not BROWSER, reason="neither Chromium nor Chrome is installed")
def test_the_page_in_a_browser(tmp_path):
    sweep().save("report.html")
    Path("inspector.html").write_text(INSPECTOR)
    offline = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files", *offline]
    words = [
        BROWSER,
        *options,
        f"--user-data-dir={tmp_path}/profile",
        "--dump-dom",
        (tmp_path / "inspector.html").as_uri(),
    ]
    dom = subprocess.run(words, capture_output=True, text=True, timeout=120, check=True).stdout
    page = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom)[1]))
    assert page["title"] == ODD and page["names"] == ["plain", ODD] * 3 + ["broken"]
    assert (page["outside"], page["overflows"], page["clipped"], page["colors"]) == (0, False, False, 3)
    times, rates = page["heights"]
    assert times[0] < times[1] < times[2] < times[5] and rates[0] > rates[1] > rates[2] > rates[5]
    assert page["bars"][1] == pytest.approx(1.5 * page["bars"][0], rel=0.01)
