"""`make test-page` runs these. The file's name keeps them out of `make test`, which needs no browser."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from moorage.testing.manifests import node, pod, workload
from tests.whatif.support import run

MARKUP = """"'><img src=x><script>document.title='run'</script>"""
# The page has no script, so one around it does the measuring.
PROBE = """<iframe src="page.html" width="1280" height="900" onload="
  const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  document.querySelector('pre').textContent = JSON.stringify({
    text: page.body.innerText,
    active: all('script, img, link, iframe, a').length,
    tiles: all('.tiles i').filter(each => each.offsetWidth >= 6).map(each => each.title),
    bars: all('.bar b').map(each => each.offsetWidth / each.parentNode.offsetWidth),
    width: page.documentElement.scrollWidth,
    height: page.documentElement.scrollHeight,
  })"></iframe><pre></pre>"""
FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
FLAGS += " --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"


def rendered(folder, *manifests):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert browser, "install Chromium, and put it on PATH"
    assert run("-f", "-", "--html", folder / "page.html", stdin=json.dumps(manifests)).exit_code == 1
    (folder / "probe.html").write_text(PROBE)
    flags = [*FLAGS.split(), f"--user-data-dir={folder / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = [browser, *flags, (folder / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search("<pre>(.*)</pre>", dom, re.DOTALL)[1]))


def test_a_small_cluster_shows_fill_spread_and_reasons(tmp_path):
    nodes = [node(f"n{i}", zone=f"zone-{i}") for i in range(2)]
    page = rendered(tmp_path, *nodes, workload("Deployment", pod("web", cpu=3, memory="4Gi"), 3))
    assert page["bars"] == pytest.approx([0.75, 0.25] * 2, abs=0.02)
    assert "Placed 2 of 3 pods; 1 would stay Pending." in page["text"]
    assert "2 Insufficient cpu" in page["text"]
    assert "default/Deployment web\t3\t2\t1\t1\t1\t2\t1" in page["text"]


@pytest.mark.parametrize("count", [1, 5000])
def test_names_stay_text_and_the_page_stays_small(tmp_path, count):
    nodes = [node(f"{MARKUP}{i}", zone=f"{MARKUP}{i % 3}") for i in range(count)]
    gated = pod(MARKUP, schedulingGates=[{"name": MARKUP + "x" * 500}])
    page = rendered(tmp_path, *nodes, workload("Deployment", gated, 2))
    assert page["active"] == 0
    assert f"waiting for scheduling gates: [{MARKUP}" in page["text"]
    assert sum(title.startswith(MARKUP) for title in page["tiles"]) == (count if count > 1 else 0)
    assert page["width"] <= 1280
    assert page["height"] <= 1800
