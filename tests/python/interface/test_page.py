"""The HTML page, opened from a file in a real browser."""

import json
import shutil

import numpy as np
import pytest

import fusible
import samples
import stacks

ODD_NAME = '</script><img src=x onerror="document.title=1"><!-- &amp; \u5c42'


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report. The test fails on any error of the page's, and on any request for another file."""
    page, troubles = browser.new_page(), []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda message: troubles.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or troubles.append(request.url))

    def open_report(report):
        report.save_html(tmp_path / "page.html")
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield open_report
    page.close()
    assert troubles == []


def card(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True)).first


def column(table, number):
    return table.locator(f"tbody td:nth-child({number})").all_text_contents()


@pytest.fixture
def model(tmp_path):
    return stacks.mlp(tmp_path / "m.onnx", [512, 512, 1024, 4096], ["/b", "/a", ODD_NAME])


def test_a_plan_has_its_pictures_and_a_table_that_sorts_and_searches(show, model):
    plan = fusible.explain(model, target="cpu", shapes={"x": (256, 512)})
    page = show(plan)
    assert card(page, "Timeline").locator("rect").count() == 3
    assert card(page, "Roofline").locator("circle").count() == 3
    assert card(page, "Fused graph").locator("path").count() == 2
    table = card(page, "Steps")
    assert column(table, 2) == [ODD_NAME, "/a", "/b"]
    assert page.locator("img").count() == 0
    table.get_by_role("button", name="#").click()
    assert column(table, 2) == ["/b", "/a", ODD_NAME]
    table.get_by_role("searchbox").fill("/A/relu")
    assert column(table, 2) == ["/a"]
    card(page, "Timeline").locator("rect").first.click()
    assert "/b/MatMul, /b/Add, /b/Relu" in page.locator("dd").all_text_contents()


def test_it_follows_the_systems_theme_and_the_button(show, model):
    page = show(fusible.explain(model, target="h100"))

    def is_dark():
        return page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128")

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.get_by_role("button", name="Light or dark").click()
    assert not is_dark()


def test_ten_thousand_steps(show, model, tmp_path):
    plan = fusible.explain(model, target="h100").to_dict()
    step, count = plan["steps"][-1], 10_000
    plan["steps"] = [step | {"layer": f"/n{i}", "signature": str(i), "after": [i // 2][:i]} for i in range(count)]
    (tmp_path / "plan.json").write_text(json.dumps(plan | {"predicted_us": count * step["predicted_us"]}))
    page = show(fusible.profile(tmp_path / "plan.json"))
    card(page, "Steps").get_by_role("searchbox").fill("/n9999")
    card(page, "Steps").locator("tbody tr").click()
    assert "/n9999" in page.locator(".node.chosen").text_content()


def test_the_graph_starts_at_the_slowest_step_and_a_search_finds_one_within_a_row(show, tmp_path):
    page = show(fusible.explain(stacks.mlp(tmp_path / "m.onnx", [64] * 40 + [4096]), target="cpu"))
    assert "/layers.39" in page.locator(".node.chosen").text_content()
    card(page, "Steps").get_by_role("searchbox").fill("layers.17/")
    card(page, "Steps").locator("tbody tr").click()
    assert "/layers.17" in page.locator(".node.chosen").text_content()


def test_a_comparison_shows_its_sentences_and_where_a_sweep_crosses(show, lstm, tmp_path):
    wide = samples.Lstm(tmp_path / "wide.onnx", hidden=64).path
    sides = {"target": "h100", "second_options": {"target": "cpu"}, "names": (ODD_NAME, "cpu")}
    comparison = fusible.compare(wide, lstm.path, sweep=("batch", [1, 100, 10_000]), **sides)
    page = show(comparison)
    assert page.locator(".lead p").all_text_contents() == comparison.sentences
    assert page.locator(".crossing").count() == len(comparison.to_dict()["sweep"]["crossings"]) == 1


def test_a_verification_a_tensorrt_profile_and_a_plan_without_steps(show, tmp_path):
    overflowing = stacks.mlp(tmp_path / "m.onnx", [64] * 6, dtype=np.float16, gain=60)
    assert "overflows" in show(fusible.verify(overflowing, device="cpu")).locator(".lead").text_content()
    (tmp_path / "trt.log").write_text("1.00 0.0100 0.0100 100.0 __myl_Cast_myl0_1")
    assert "100.0% casts" in show(fusible.profile(tmp_path / "trt.log")).locator(".legend").text_content()
    empty = samples.save(tmp_path / "empty.onnx", "y = Identity(x)", {"x": np.zeros(0, np.float32)})
    assert show(fusible.explain(empty, target="h100")).title() == "Plan for h100 - fusible"
