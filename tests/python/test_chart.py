"""The chart that the README shows."""

from xml.etree import ElementTree

import pytest

from bench import chart, stack


def document(*rows):
    machine = {"device": "A <GPU> & more", "torch": "2"}
    return {"format": "kiln-bench", "version": 1, "machine": machine, "parts": {"transformer": {"rows": list(rows)}}}


def test_bars_follow_the_ratios_and_text_stays_text():
    rows = [{**stack.Case()._asdict(), "ratio": ratio, "kiln_us": 30.0} for ratio in (1.0, 4.0)]
    svg = ElementTree.fromstring(chart.draw(document(*rows, {"name": "case 3", "failed": "it ran out of time"})))
    _, short, long = (float(bar.get("width")) for bar in svg.findall("{*}rect"))
    assert long == 4 * short
    assert "A <GPU> & more" in "".join(svg.itertext())
    assert "2.00x on the mean" in "".join(svg.itertext())


def test_a_run_with_no_peer_is_refused():
    with pytest.raises(ValueError, match="peer"):
        chart.draw(document({"name": "case 1", "kiln_us": 30.0}))
