import hashlib
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from evenrank.catalog.embedding import EmbedOptions, embed_catalog
from evenrank.catalog.embedding.checkpoint import checkpoint_for
from evenrank.catalog.embedding.options import IMAGE_MODEL, TEXT_MODEL
from evenrank.catalog.embedding.sources import TableSource
from evenrank.catalog.reading import CatalogFile
from evenrank.errors import InputError

torch = pytest.importorskip("torch", reason="the embed extra is not installed")
transformers = pytest.importorskip("transformers", reason="the embed extra is not installed")
Image = pytest.importorskip("PIL.Image", reason="the embed extra is not installed")


def picture(path, shape="stripes", width=6):
    y, x = np.mgrid[:64, :64]
    lit = x // width % 2 if shape == "stripes" else np.hypot(x - 32, y - 32) < 3 * width
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((lit * 255).astype(np.uint8)).save(path)


def embed(source, out, **options):
    report = embed_catalog(source, out, EmbedOptions(**options))
    (items,) = CatalogFile(out).batches()
    return report, items


def on_disk(path):
    return {"image_path": str(path), "image_sha256": hashlib.sha256(path.read_bytes()).hexdigest()}


def nearest(items):
    cosines = items.vectors @ items.vectors.T - 2 * np.eye(len(items.ids))
    return [items.ids[at] for at in cosines.argmax(axis=1)]


def test_a_folder_of_pictures(tmp_path, capsys):
    folder = tmp_path / "pictures"
    picture(folder / "round/big_disc.png", "disc", 7)
    picture(folder / "round/small.JPG", "disc", 6)
    picture(folder / "thin.png", width=5)
    picture(folder / "wide.webp", width=6)
    picture(folder / ".thumbnails/thin.png")
    (folder / "round/up").symlink_to(folder)
    (folder / "notes.txt").write_text("no picture")
    (folder / "broken.jpg").write_text("no picture")
    (folder / "cut.png").write_bytes((folder / "round/big_disc.png").read_bytes()[:90])

    report, items = embed(folder, tmp_path / "out.parquet")

    assert items.ids == ["round/big_disc.png", "round/small.JPG", "thin.png", "wide.webp"]
    assert nearest(items) == ["round/small.JPG", "round/big_disc.png", "wide.webp", "thin.png"]
    assert items.attributes[0] == {"title": "big disc", "category": "round", **on_disk(folder / items.ids[0])}
    messages = capsys.readouterr().err
    assert report.skipped == 2
    assert "Skipped broken.jpg" in messages
    assert "Skipped cut.png" in messages
    assert "Embedding: 100%" in messages  # though standard error is no terminal
    assert {path.name for path in tmp_path.iterdir()} == {"pictures", "out.parquet"}


def test_a_table_of_picture_paths_gives_the_models_own_vectors(tmp_path, capsys):
    picture(tmp_path / "img/a.png")
    (tmp_path / "t.csv").write_text("sku,title,photo\n1,A,img/a.png\n2,B,img/gone.png\n3,C,\n")
    report, items = embed(tmp_path / "t.csv", tmp_path / "out.jsonl")

    assert (items.ids, report.skipped) == (["1"], 2)
    assert items.attributes == [{"title": "A", "photo": "img/a.png", **on_disk(tmp_path / "img/a.png")}]
    assert "row 3: cannot read" in capsys.readouterr().err
    pixels = transformers.AutoImageProcessor.from_pretrained(IMAGE_MODEL, backend="pil")(
        Image.open(tmp_path / "img/a.png"), return_tensors="pt"
    )
    expected = transformers.AutoModel.from_pretrained(IMAGE_MODEL)(**pixels).pooler_output[0].detach().numpy()
    np.testing.assert_allclose(items.vectors[0], expected / np.linalg.norm(expected), atol=1e-4)


def test_pictures_are_upright_whole_and_on_white(tmp_path):
    from evenrank.catalog.embedding.pictures import load_picture

    turned = Image.Exif()
    turned[0x0112] = 6
    Image.new("RGB", (40, 20), "black").save(tmp_path / "turned.jpg", exif=turned)
    upright = load_picture(str(tmp_path / "turned.jpg"))
    assert [upright.getpixel(at) for at in ((20, 0), (0, 20))] == [(0, 0, 0), (255, 255, 255)]
    Image.new("RGBA", (4, 4), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    assert load_picture(str(tmp_path / "clear.png")).getpixel((1, 1)) == (255, 255, 255)
    Image.fromarray(np.full((4, 4), 100 * 256, np.uint16)).save(tmp_path / "deep.png")
    assert load_picture(str(tmp_path / "deep.png")).getpixel((1, 1)) == (100, 100, 100)


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_titles_keep_their_columns_and_types(tmp_path, extension):
    (tmp_path / "t.csv").write_text(
        "id;Title;price;Skin Tone;embedding\n007;red summer dress;19,99;darkest;1 2\n7;leather boots;5;;1 2\n"
        "8;crimson gown for summer;;none;1 2\n9;;1;;1 2\n10;suede ankle boot;7;lightest;1 2\n"
    )
    report, items = embed(tmp_path / "t.csv", tmp_path / f"out.{extension}")
    assert (items.ids, items.labels) == (["007", "7", "8", "10"], ["darkest", None, "none", "lightest"])
    assert nearest(items) == ["8", "10", "007", "7"]
    assert items.attributes[0] == {"title": "red summer dress", "price": 19.99}
    assert (report.skipped, report.dimensions) == (1, 384)


def test_a_csvs_cells_are_read_as_build_reads_them(tmp_path):
    (tmp_path / "t.csv").write_text(
        "id,title,brand,price,created_at\n007, red dress, Alvolin ,$5,46106\n8,coat,NaN,$6,\n"
    )
    source = TableSource(tmp_path / "t.csv", EmbedOptions())
    (rows,) = source.batches(10)
    assert rows.frame.rows() == [
        ("007", "red dress", "Alvolin", "$5", date(2026, 3, 25)),
        ("8", "coat", None, "$6", None),
    ]
    assert [note.split("'")[1] for note in source.notes] == ["price", "created_at"]


def test_text_columns_are_joined_and_padding_changes_nothing(tmp_path):
    pl.DataFrame({"a": ["wool", "a long " * 400, "wool"], "b": ["coat", None, "coat"]}).write_parquet(
        tmp_path / "t.parquet"
    )
    report, items = embed(tmp_path / "t.parquet", tmp_path / "out.parquet", text_columns=("A", "b"))
    assert (items.ids, report.computed) == (["1", "2", "3"], 2)
    tokens = transformers.AutoTokenizer.from_pretrained(TEXT_MODEL)("wool coat", return_tensors="pt")
    states = transformers.AutoModel.from_pretrained(TEXT_MODEL)(**tokens).last_hidden_state
    expected = states[0].mean(dim=0).detach().numpy()
    np.testing.assert_allclose(items.vectors[0], expected / np.linalg.norm(expected), atol=1e-5)


def test_a_clip_model_from_a_folder_gives_its_projection(tmp_path):
    tiny = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.CLIPConfig(text_config=tiny, vision_config=tiny, projection_dim=5)
    transformers.CLIPModel(config).save_pretrained(tmp_path / "model")
    transformers.CLIPImageProcessorPil().save_pretrained(tmp_path / "model")
    picture(tmp_path / "pictures/a.png")
    _, items = embed(tmp_path / "pictures", tmp_path / "out.csv", model=str(tmp_path / "model"))
    assert items.vectors.shape == (1, 5)


def saved_vectors(folder):
    for path in folder.glob(".*.resume/*.sqlite"):
        with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as database:
            return database.execute("SELECT count(*) FROM vectors").fetchone()[0]
    return 0


def test_a_killed_job_resumes_and_notices_a_changed_picture(tmp_path):
    folder, out = tmp_path / "pictures", tmp_path / "out.parquet"
    for n in range(10):
        picture(folder / f"{n}.png", width=n + 2)
    # Reading a pipe blocks, so the job is always killed with exactly nine pictures done.
    (folder / "9.png").rename(tmp_path / "9.png")
    os.mkfifo(folder / "9.png")
    command = [Path(sys.executable).with_name("evenrank"), "embed", folder, "--out", out, "--batch-size", "3"]
    with subprocess.Popen(command) as job:
        try:
            while saved_vectors(tmp_path) < 9:
                assert job.poll() is None
                time.sleep(0.1)
        finally:
            job.kill()
    assert not out.exists()
    (tmp_path / "9.png").replace(folder / "9.png")
    picture(folder / "0.png", "disc")

    report, resumed = embed(folder, out)

    assert (report.computed, report.items) == (2, 10)
    assert {path.name for path in tmp_path.iterdir()} == {"pictures", "out.parquet"}
    np.testing.assert_allclose(resumed.vectors, embed(folder, out)[1].vectors, atol=1e-4)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,brand\n1,x", {}, "--text-column or --image-column"),
        ("id,title\n", {}, "no rows"),
        ("id,front,back\n1,a.png,b.png", {}, "'front', 'back'; pick one"),
        ("id,photo\n1,https://shop.example/a.png", {"image_column": "photo"}, "holds URLs"),
        ("id,title\n1,x", {"text_columns": ("caption",)}, "--text-column 'caption'"),
        ("id,title\n1,x", {"text_columns": ("title",), "image_column": "id"}, "either pictures or text"),
        ("id,title\n1,x", {"model": "./no/such/folder"}, "cannot load"),
        ("id,title\n1,x", {"model": IMAGE_MODEL}, "as a model for text"),
        ("id,photo\n1,a.png", {"model": TEXT_MODEL}, "as a model for pictures"),
        ("id,title\n1,x", {"device": "abacus"}, "--device"),
        ("id,title\n1,", {}, "could be embedded"),
    ],
)
def test_mistakes_name_the_remedy_and_write_nothing(tmp_path, text, options, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        embed(tmp_path / "t.csv", tmp_path / "out.csv", **options)
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_the_source_is_never_overwritten(tmp_path):
    (tmp_path / "t.csv").write_text("id,title\n1,x")
    with pytest.raises(InputError, match="the source itself"):
        embed(tmp_path / "t.csv", tmp_path / "t.csv")


def test_two_jobs_cannot_share_an_output(tmp_path):
    out = tmp_path / "out.csv"
    with checkpoint_for(out), pytest.raises(InputError, match="another"), checkpoint_for(out):
        pass


def test_without_the_extra_it_says_how_to_get_it(tmp_path):
    hidden = (
        "import sys; sys.modules.update(torch=None, transformers=None); import evenrank.cli as c; c.main()"
    )
    command = [sys.executable, "-c", hidden, "embed", tmp_path, "--out", tmp_path / "out.csv"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.strip().endswith('pip install ".[embed]"')
    assert "Traceback" not in result.stderr


def test_a_path_column_in_another_spelling_is_not_doubled(tmp_path):
    (tmp_path / "t.csv").write_text("id,Image Path\n1,a.png\n")
    (rows,) = TableSource(tmp_path / "t.csv", EmbedOptions()).batches(10)
    assert rows.frame.to_dicts() == [{"id": "1", "image_path": str(tmp_path / "a.png")}]
