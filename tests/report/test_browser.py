"""The page in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "chrome"])), None)
_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync
--disable-background-networking --disable-component-update --allow-file-access-from-files"""

# The report has no scripts, so another page frames it at each width and measures it.
_FRAMES = """
<iframe src="{url}" width="360"></iframe><iframe src="{url}" width="1200"></iframe><pre></pre>
<script>
onload = () => document.querySelector("pre").textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({{contentDocument: page}}) => ({{
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    images: [...page.images].map(image => [image.naturalWidth, image.width]),
    font: page.defaultView.getComputedStyle(page.querySelector("h1")).fontFamily,
  }})));
</script>
"""


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")
@pytest.mark.parametrize("study", ["plantation", "transects"])
def test_the_page_fits_a_phone_and_a_desktop(request, study, tmp_path):
    report = request.getfixturevalue(study) / "report.html"
    (tmp_path / "frames.html").write_text(_FRAMES.format(url=report.as_uri()))
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    flags = [*_FLAGS.split(), *["--no-sandbox"] * is_root, f"--user-data-dir={tmp_path / 'user'}"]
    command = [CHROMIUM, *flags, "--dump-dom", (tmp_path / "frames.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    phone, desktop = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom)[1]))
    for view in phone, desktop:
        assert view["overflow"] == 0
        assert "Charter" in view["font"]
        assert len(view["images"]) > 20
        assert all(decoded >= shown >= 300 for decoded, shown in view["images"])
