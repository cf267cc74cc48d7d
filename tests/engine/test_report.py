from ctlabel.engine.registry import PIPELINES
from ctlabel.learning.appraisals import Appraisals
from ctlabel.learning.versions import Versions, load_weights
from ctlabel.pipelines.common.pipeline import Appraisal
from ctlabel.store.bases import Base
from tests.support.browser import CHROMIUM, chromium
from tests.support.needs import require
from tests.support.scans import block, small_scan, write
from tests.support.servers import in_process

HOSTILE = '<img src=x onerror="document.title=1">'


def lung(columns):
    return block((1, 11), (1, 11), (1, 1 + columns))


def submit(site, study, author, base, columns):
    volume = site.studies.volume(study)
    site.openings.open(author, study, volume)
    site.openings.add_bases(author, study, volume, {"right_lung": base} if base else site.saved(study))
    site.submit(study, volume, {"right_lung": lung(columns)}, client=author, author=author)


def test_the_page_in_a_browser(site, tmp_path, ctlabel_command):
    require(CHROMIUM, "Chromium")
    for seed, name in enumerate("cd", 2):
        write(small_scan(seed), site.folder / f"{name}.nrrd")
    site.studies.refresh()
    submit(site, "a", "ann", Base(lung(5), "model", "lung shipped-0.1.0"), 8)
    submit(site, "a", "ann", None, 10)
    submit(site, "b", "ann", Base(lung(10), "model", "lung site-1"), 10)
    submit(site, "c", "ann", Base(lung(7), "model", "lung site-1"), 9)
    submit(site, "c", HOSTILE, Base(lung(7), "model", "lung site-1"), 10)
    scores = [{"study": "a", "patient": "p", "corrected": True, "before": 0.5, "after": 0.7}]
    record = {"parent": 0, "held_out": scores, "training": {}, "verdict": "Now served"}
    Versions(site).add("lung", load_weights(PIPELINES["lung"].learner.shipped), record, promote=True)
    Appraisals(site, "lung").put(site.studies.get("d"), 1, Appraisal(0.9, [1]))
    assert ctlabel_command("report", "--studies", site.folder, "-o", tmp_path / "report.html")[0] == 0

    with chromium() as browser:
        page, requested = browser.new_page(), []
        page.on("request", lambda request: requested.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())

        def rows(section):
            return [
                [cell for cell in row.split("\t") if cell.strip()]
                for row in page.locator(f"#{section} tr:has(td)").all_inner_texts()
            ]

        assert page.title() == "ctlabel report"
        assert [url for url in requested if not url.startswith("data:")] == [page.url]
        assert rows("structures") == [["right_lung", "2", "1", "0", "0", "1"]]
        assert [row[:2] for row in rows("annotators")] == [["ann", "3"], [HOSTILE, "1"]]
        # The second outline of c is in conflict with the first, which stays current: 2 of its 9 columns were added.
        assert [row[:5] for row in rows("corrections")] == [
            ["shipped-0.1.0", "50.0%", "50.0%", "1", "0"],
            ["site-1", "11.1%", "11.1%", "2", "1"],
        ]
        assert rows("models")[0][3:5] == ["0.500", "0.700"]
        assert page.locator("figcaption b").all_inner_texts() == ["c", "a", "b", "d"]  # b was accepted in haste
        assert page.evaluate("[...document.images].map((image) => image.naturalWidth)") == [320] * 4


def test_the_server_has_it_from_the_first_day(site):
    reply = in_process(site.folder).get("/report")
    assert reply.headers["content-type"].startswith("text/html")
    assert "0 of 2 studies" in reply.text
