import json
import logging
from pathlib import Path

import pytest
import xarray as xr

from canopyscale import CanopyscaleError, load_imagery
from canopyscale.core.grid import BANDS
from canopyscale.imagery import items
from canopyscale.imagery.catalogues import collections_at
from canopyscale.imagery.scenes import Asset
from canopyscale.imagery.settings import ImagerySettings
from canopyscale.simulate.catalogue import serve_catalogue, stac_item

PERIOD, AREA = {"start": 2020, "end": 2020}, {"tiles": "19LBJ"}


@pytest.mark.parametrize("product, signs_items", [("hls", False), ("l1", True)])
def test_an_awkward_catalogue_gives_the_cube_from_disk(
    products, stage, caplog, product, signs_items
):
    caplog.set_level(logging.DEBUG)
    awkward = {"page_size": 1, "token_seconds": 60, "failure_rate": 0.15}
    with serve_catalogue(products / product, signs_items=signs_items, **awkward) as catalogue:
        settings = {
            "source": catalogue.url,
            "token_url": None if signs_items else catalogue.token_url,
        }
        issue, issued = catalogue.new_token, []

        def issue_some_expired():
            token = issue()
            issued.append(token["token"].removeprefix("sig="))
            if len(issued) in (1, 4, 5):
                catalogue.tokens[issued[-1]] = 0
            return token

        catalogue.new_token = issue_some_expired
        cube = stage.run(AREA, **settings, **PERIOD)["19LBJ"]
    assert min(catalogue.responses[status] for status in (206, 403, 503)) > 0
    stored = b"".join(p.read_bytes() for p in Path(stage.output.root).rglob("*") if p.is_file())
    assert not any(token.encode() in stored or token in caplog.text for token in issued)
    xr.testing.assert_identical(cube, stage.run(AREA, source=products / product)["19LBJ"])


def test_workers_sign_for_themselves(products, stage, client):
    with serve_catalogue(products / "l2", token_seconds=2, failure_rate=0.03) as catalogue:
        cube = stage.run(AREA, source=catalogue.url, token_url=catalogue.token_url, **PERIOD)
    xr.testing.assert_identical(cube["19LBJ"], stage.run(AREA, source=products / "l2")["19LBJ"])


def test_a_search_is_pinned_until_refreshed(scenes, stage):
    [scene] = scenes("hls", ["2020-01-05"])
    with serve_catalogue(scene.parent) as catalogue:
        first = stage.plan(AREA, source=catalogue.url, **PERIOD)["19LBJ"].fingerprint
        scenes("hls", ["2020-01-21", "2021-01-21"])
        catalogue.responses.clear()
        assert stage.plan(AREA, source=catalogue.url, **PERIOD)["19LBJ"].fingerprint == first
        assert not catalogue.responses
        assert stage.run(AREA, refresh=True, source=catalogue.url, **PERIOD)["19LBJ"].time.size == 2


def test_failures_name_the_scene_or_the_catalogue_but_no_token(scenes):
    [scene] = scenes("hls", ["2020-01-05"], cloud_cover=0)
    with serve_catalogue(scene.parent, token_seconds=60) as catalogue:
        for missing, remedy in ((PERIOD, "needs an area"), ({"tile": "19LBJ"}, "needs a period")):
            with pytest.raises(CanopyscaleError, match=remedy):
                load_imagery(catalogue.url, **missing)
        with pytest.raises(CanopyscaleError, match=r"no scene .* in the area"):
            load_imagery(catalogue.url, tile="23KLA", **PERIOD)
        with pytest.raises(CanopyscaleError, match=f"{scene.name}.*HTTP 403.*token_url"):
            load_imagery(catalogue.url, tile="19LBJ", **PERIOD).load()
        cube = load_imagery(catalogue.url, tile="19LBJ", token_url=catalogue.token_url, **PERIOD)
        next(scene.glob("*B07.tif")).unlink()
        with pytest.raises(CanopyscaleError, match=r"B07\.tif: HTTP 404") as failure:
            cube.load()
        assert "sig=" not in str(failure.value)
        catalogue.failure_rate = 1
        with pytest.raises(CanopyscaleError, match=f"{scene.name}.*HTTP 503, 8 times"):
            cube.load()
        with pytest.raises(CanopyscaleError, match="Cannot search the STAC API"):
            load_imagery(catalogue.url, tile="19LBJ", **PERIOD)


@pytest.mark.parametrize(
    "save",
    [
        lambda found: json.dumps({"type": "FeatureCollection", "features": found}, indent=1),
        lambda found: "\n".join(map(json.dumps, found)),
        json.dumps,
    ],
)
def test_items_files_with_relative_addresses(scenes, tmp_path, monkeypatch, save):
    monkeypatch.setattr(items, "_BYTES_AT_ONCE", 1500)
    text = save([stac_item(scene, f"./scenes/{scene.name}") for scene in scenes("l2")])
    (tmp_path / "items.json").write_text(text)
    xr.testing.assert_identical(
        load_imagery(tmp_path / "items.json"), load_imagery(tmp_path / "scenes")
    )
    (tmp_path / "items.json").write_text(text[:-40])
    with pytest.raises(CanopyscaleError, match="not whole JSON"):
        load_imagery(tmp_path / "items.json")


def test_renamed_assets_are_found_by_their_keys(scenes, tmp_path):
    [scene] = scenes("l1", ["2020-01-05"])
    item, expected = stac_item(scene, str(scene)), load_imagery(scene).load()
    item["id"], item["assets"]["nir08"] = (
        "LC08_L1TP_002067_20200105_02_T1",
        item["assets"].pop("B5"),
    )
    for number, asset in enumerate(item["assets"].values()):
        asset["href"] = str(Path(asset["href"]).rename(scene / str(number)))
    (tmp_path / "item.json").write_text(json.dumps(item))
    xr.testing.assert_identical(load_imagery(tmp_path / "item.json"), expected)


def test_known_catalogues_have_their_collections():
    def collections(url, **settings):
        return collections_at(url, ImagerySettings(source=url, **settings))

    usgs = "https://landsatlook.usgs.gov/stac-server"
    assert collections(usgs, level=2, nbar=True) == (usgs, ("landsat-c2l2-sr", "landsat-c2l1"))
    assert collections(f"{usgs}/collections/landsat-c2l1") == (usgs, ("landsat-c2l1",))
    with pytest.raises(CanopyscaleError, match="Pick one with `level`"):
        collections(usgs)


def test_real_items_resolve_to_the_right_assets(shared):
    """Only the items are read: no address in them is contacted."""
    keys = ("blue", "green", "red", "nir08", "swir16", "swir22")
    files = list((shared / "data/imagery/stac").glob("*/*.json"))
    assert len(files) == 21
    for file in files:
        found = list(items.saved_items(Asset(str(file))))
        scenes, refused = items.item_scenes(found, str(file), ImagerySettings(source=file))
        if "v1.5" in str(file):
            assert not scenes
            assert ["HLS v1.5 is not supported" in each.reason for each in refused] == [True] * 10
            continue
        for item, scene in zip(found, scenes, strict=True):
            numbers = (1, 2, 3, 4, 5, 7) if item["id"][:2] in ("LE", "LT") else (2, 3, 4, 5, 6, 7)
            for band, key, number in zip(BANDS, keys, numbers, strict=True):
                name = scene.assets[band].name
                name = name.replace("_small", "")  # one item points at a renamed copy
                assert name.endswith(f"B0{number}.tif" if scene.tile else f"_SR_B{number}.TIF")
                assert item["assets"].get(key, {"href": name})["href"].endswith(name)
            assert scene.assets.keys() & {"fmask", "qa_pixel"}
            assert str(scene.date) == item["properties"]["datetime"][:10]
            assert 0.9 < scene.footprint.area < 50
            assert bool(scene.assets["red"].token_url) == (file.parent.name == "planetary-computer")
