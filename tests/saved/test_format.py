import json
import pickle
import pkgutil
import subprocess
import sys
import zipfile
import zlib
from collections import ChainMap, defaultdict
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from samples import SAMPLES
from samples.data import split
from support import run_command

import coverset as cs
from coverset._storage import saveable, shapes
from coverset._storage.migrations import VERSION

HERE = Path(__file__).parent
KEPT = sorted(HERE.glob("version-*/*.cset"))
# scikit-learn 1.9 made the samples. 1.10 can neither read its trees nor copy its classifier.
IS_NEWER = tuple(map(int, version("scikit-learn").split(".")[:2])) >= (1, 10)
TREES = ["out-of-bag", "out-of-bag-sets", "quantile-band"] * IS_NEWER


def rewritten(source, target, edit, *, sealed=True):
    """A sound archive with other contents; if `sealed`, with their right checksum too."""
    with zipfile.ZipFile(source) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(contents["manifest.json"])
    edit(manifest)
    if sealed:
        manifest["checksum"] = zlib.crc32(json.dumps(manifest["content"]).encode())
    with zipfile.ZipFile(target, "w") as archive:
        for name, data in (contents | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, data)
    return target


def test_every_earlier_version_has_its_samples():
    assert {path.parent.name for path in KEPT} >= {f"version-{k}" for k in range(1, VERSION)}
    assert {path.stem for path in KEPT} <= set(SAMPLES)


@pytest.mark.filterwarnings("ignore::coverset.CoverageWarning")
def test_every_type_has_a_sample_that_answers_alike_after_saving(tmp_path):
    for module in pkgutil.walk_packages(cs.__path__, "coverset."):
        if module.name.split(".")[1] not in ("__main__", "distributed"):
            import_module(module.name)
    path, fields = tmp_path / "made.cset", defaultdict(set)

    def note(node):
        fields[node.get("$type")].update(node)

    for name, (make, ask) in SAMPLES.items():
        made = make()
        made.save(path)
        with zipfile.ZipFile(path) as archive:
            json.loads(archive.read("manifest.json"), object_hook=note)
        found, expected = (np.asarray(ask(one), dtype=float) for one in (cs.load(path), made))
        np.testing.assert_allclose(found, expected, rtol=1e-9, err_msg=name)
    tags = set(fields) - {None}
    assert tags == {tag for tag in saveable._TYPES if "." not in tag}
    assert set(shapes.RULES) <= tags
    for tag, rules in shapes.RULES.items():  # a rule about a field that is gone would check nothing
        named = {rule.split()[0].partition(".")[0] for rule in rules.split(";")}
        assert named - {"shape"} <= fields[tag], tag


def test_a_tag_belongs_to_one_class():
    with pytest.raises(TypeError, match="share the tag 'LAC'"):

        class Other(saveable.Saveable, tag=cs.LAC._tag):
            pass


@pytest.mark.filterwarnings("ignore::coverset.CoverageWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("path", KEPT, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_kept_file_opens_whole(path, tmp_path):
    if path.stem in ("estimated-shares", "full-sets", "own-spread"):
        reason = "scikit-learn runs this linear model otherwise than the release that trained it"
        pytest.importorskip("sklearn", minversion="1.8", reason=reason)
    if path.stem in TREES:
        with pytest.raises(cs.FormatError, match="another version of scikit-learn"):
            cs.load(path)
    if IS_NEWER and path.stem in (*TREES, "full-sets"):
        pytest.skip("scikit-learn cannot use this model of an earlier release of it")
    answers = (json.loads(file.read_text()) for file in path.parent.glob("*answers.json"))
    expected = ChainMap(*answers)[path.stem]
    cs.load(path).save(tmp_path / "again.cset")
    for source in (path, tmp_path / "again.cset"):
        found = np.asarray(SAMPLES[path.stem][1](cs.load(source)), dtype=float).ravel()
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)
    assert run_command(f"inspect '{path}' --json") == 0


def test_every_type_is_found_by_a_process_that_has_imported_nothing():
    script = """
import gc, sys
gc.disable()  # collecting the dropped modules takes almost as long as importing them
for path in sys.argv[1:]:
    for name in [name for name in sys.modules if name.startswith("coverset")]:
        del sys.modules[name]
    __import__("coverset").load(path)
"""
    latest = {path.stem: path for path in KEPT if path.stem not in TREES}
    subprocess.run([sys.executable, "-c", script, *latest.values()], check=True)


@pytest.fixture
def saved(tmp_path):
    split().save(tmp_path / "a.cset")
    return tmp_path / "a.cset"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.update(version=VERSION + 1), "Upgrade coverset"),
        (lambda m: m.update(format="other"), "not a coverset file"),
        (lambda m: m["content"].update({"$type": "pathlib.Path"}), "unknown type"),
        (
            lambda m: m["content"]["rules"][0]["scores"].update(shape=[10**15]),
            "size that it declares",
        ),
        (lambda m: m["content"]["rules"][0]["scores"].update(dtype="O"), "size that it declares"),
    ],
)
def test_newer_foreign_and_false_files(saved, edit, message):
    with pytest.raises(cs.FormatError, match=message):
        cs.load(rewritten(saved, saved, edit))


def test_other_files(saved):
    whole = saved.read_bytes()
    for content, message in [
        (pickle.dumps([1]), "not a coverset file"),
        (whole[:-30], "cut short"),
    ]:
        saved.write_bytes(content)
        with pytest.raises(cs.FormatError, match=message):
            cs.load(saved)


def test_a_member_that_declares_terabytes_is_not_read(saved):
    with zipfile.ZipFile(saved, "a") as archive:
        archive.writestr("huge.bin", b"")
        archive.getinfo("huge.bin").file_size = 2**42
    with pytest.raises(cs.FormatError, match="limit of 8 GiB"):
        cs.load(saved)


def test_fuzzed_bytes_load_as_they_were_or_are_refused(tmp_path):
    rng, path, again, refused = np.random.default_rng(0), tmp_path / "f", tmp_path / "again", 0
    for name in ("groups", "per-class", "online-auto", "venn-abers"):
        cs.load(HERE / "version-1" / f"{name}.cset").save(path)
        whole = path.read_bytes()
        for _ in range(250):
            start, length = rng.integers(len(whole)), rng.choice([1, 1, 4, 50])
            patch = rng.bytes(rng.choice([0, length, length, 2 * length]))
            path.write_bytes(whole[:start] + patch + whole[start + length :])
            try:
                cs.load(path).save(again)
            except cs.FormatError:
                refused += 1
            else:
                assert again.read_bytes() == whole
    assert 800 < refused < 1000


def test_an_edit_without_its_checksum_is_refused(saved):
    with pytest.raises(cs.FormatError, match="was edited"):
        cs.load(rewritten(saved, saved, lambda m: m["content"].update(clip=[0, 1]), sealed=False))
