from datetime import date

import h5py
import numpy as np
import pytest
import shapely

from canopyscale import CanopyscaleError
from canopyscale.reference.gedi import GediSettings, read_gedi

DAY = 86_400


def write_granule(path, orbit=31964, shots=10, flag="quality_flag", **changes):
    """A coverage beam and a power beam of good shots on 2020-01-01, but for `changes` to shot 0."""
    index = np.arange(shots)
    with h5py.File(path, "w") as granule:
        granule.create_group("BEAM0000")
        for number in (1, 5):
            datasets = {
                "shot_number": (orbit * 10**13 + number * 10**11 + 1 + index).astype(np.uint64),
                "lat_lowestmode": -10 + index * 1e-4,
                "lon_lowestmode": np.full(shots, -60 + number / 100),
                "rh": np.float32(index[:, None] % 30 + np.arange(101) / 100),
            }
            good = {flag: 1, "degrade_flag": 0, "surface_flag": 1, "sensitivity": 0.98}
            good |= {"delta_time": 730.5 * DAY, "solar_elevation": -5.0}
            good |= {"elev_lowestmode": 200.0, "digital_elevation_model": 220.0}
            for name, value in good.items():
                datasets[name] = np.where(index == 0, changes.get(name, value), value)
            for name, values in datasets.items():
                granule[f"BEAM{number:04b}/{name}"] = values
    return path


@pytest.mark.parametrize(
    ("changes", "settings", "dropped"),
    [
        ({"quality_flag": 0}, {}, {"of poor quality": 2}),
        ({"flag": "l2a_quality_flag_rel3", "l2a_quality_flag_rel3": 0}, {}, {"of poor quality": 2}),
        ({"degrade_flag": 3}, {}, {"with degraded pointing": 2}),
        ({"sensitivity": 0.92}, {}, {"of low sensitivity": 2}),
        ({"sensitivity": 0.92}, {"min_sensitivity": 0.9}, {}),
        ({"elev_lowestmode": 3000}, {}, {"off the surface": 2}),
        ({"digital_elevation_model": -999999}, {}, {}),
        ({"solar_elevation": 30}, {"night_only": True}, {"by day": 2}),
        ({}, {"power_beams_only": True}, {"from coverage beams": 10}),
        ({"delta_time": 731.1 * DAY}, {}, {"outside the period": 2}),
        ({"delta_time": 731.1 * DAY}, {"end": date(2020, 1, 2)}, {}),
    ],
)
def test_filters(tmp_path, changes, settings, dropped):
    path = write_granule(tmp_path / "a.h5", **changes)
    shots = read_gedi(path, GediSettings(**settings), (date(2019, 1, 1), date(2020, 1, 1)))
    assert shots.attrs["dropped"] == dropped
    assert len(shots) == 20 - sum(dropped.values())


def test_granules_on_a_cluster_keep_exact_shot_numbers_once(tmp_path, client):
    for name, orbit in [("a", 31964), ("a_subset", 31964), ("b", 2000)]:
        write_granule(tmp_path / f"{name}.h5", orbit)
    shots = read_gedi(tmp_path, GediSettings(rh=50))
    assert shots["group"].value_counts().to_dict() == {"O02000": 20, "O31964": 20}
    assert shots["shot_number"].tolist()[-1] == 319640500000000010
    assert list(shots["height"][:2]) == [0.5, 1.5]
    assert shots.attrs["period"] == (date(2020, 1, 1), date(2020, 1, 1))


def test_only_shots_in_the_area_are_returned(tmp_path):
    path = write_granule(tmp_path / "a.h5", shots=12_000)
    south = shapely.box(-60, -10.1, -59.98, -9.99985)
    north = shapely.box(-60, -8.80025, -59.98, 0)
    shots = read_gedi(path, within=south | north)
    assert list(shots["height"]) == pytest.approx([0.98, 1.98, 28.98, 29.98])


def test_failures_are_explained(tmp_path):
    path = write_granule(tmp_path / "a.h5")
    with pytest.raises(CanopyscaleError, match="20 outside the period"):
        read_gedi(path, period=(date(2009, 1, 1), date(2009, 12, 31)))
    with pytest.raises(CanopyscaleError, match="No GEDI shot lies in"):
        read_gedi(path, within=shapely.box(0, 0, 1, 1))
    with h5py.File(path, "a") as granule:
        del granule["BEAM0101/rh"]
    with pytest.raises(CanopyscaleError, match="GEDI02_A"):
        read_gedi(path)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(CanopyscaleError, match=r"Cannot read a\.h5"):
        read_gedi(path)


def test_a_real_granule(shared):
    (path,) = (shared / "data/field/gedi").glob("*.h5")
    expected = {}
    with h5py.File(path) as granule:
        for beam in (granule[key] for key in granule if key.startswith("BEAM")):
            good = (beam["quality_flag"][:] == 1) & (beam["sensitivity"][:] >= 0.95)
            expected |= zip(
                beam["shot_number"][good].tolist(), beam["rh"][:][good, 98], strict=True
            )
    shots = read_gedi(path)
    assert dict(zip(shots["shot_number"], shots["height"], strict=True)) == pytest.approx(expected)
    assert set(shots["group"]) == {"O01964"}
    assert shots.attrs["period"] == (date(2019, 4, 18), date(2019, 4, 18))
