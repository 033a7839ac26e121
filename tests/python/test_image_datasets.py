"""Images and captions as users keep them. Pixels are compared with the processor's own."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import datasets
import numpy as np
import peers
import pytest
import vision
from PIL import Image
from product import EXECUTABLE, write_lines
from reading import TOKENIZER, save_csv
from safetensors.numpy import load_file

from burnish import InputError


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeing")
    return folder, vision.save_tiny("llava", folder)[1]


def test_images_of_any_kind_are_seen_upright_and_in_colour(seeing, read, tmp_path):
    (folder := tmp_path / "images").mkdir()
    upright = vision.picture(0)
    grey = upright.convert("L")
    turned = Image.Exif()
    turned[0x0112] = 6
    upright.rotate(90, expand=True).save(folder / "0.PNG", exif=turned)
    upright.convert("CMYK").save(folder / "1.tif")
    grey.save(folder / "2.png")
    Image.fromarray(np.asarray(grey).astype("uint16") * 257).save(folder / "3.png")
    Image.new("RGBA", upright.size, (9, 9, 9, 0)).save(folder / "4.png")
    (folder / "0.txt").write_text("A caption.\n")
    ids = read(folder, seeing[0])
    pixels = load_file(tmp_path / "set.safetensors")
    shown = [
        upright,
        upright,
        grey.convert("RGB"),
        grey.convert("RGB"),
        Image.new("RGB", upright.size, "white"),
    ]
    for i, image in enumerate(shown):
        expected = vision.inputs_of(
            seeing[1], vision.chat(0, "What does this image show?", answer="A caption."), [image]
        )
        assert np.array_equal(pixels[f"{i}.pixel_values"], expected["pixel_values"]), i
    assert ids[0] == expected["input_ids"][0].tolist()


def test_images_and_captions_give_the_same_token_set_from_any_source(seeing, read, tmp_path):
    folder = vision.write_captions(tmp_path / "images", 3)
    expected = read(folder, seeing[0])
    whole = (tmp_path / "set.safetensors").read_bytes()
    table = datasets.load_dataset("imagefolder", data_dir=folder, cache_dir=tmp_path / "cache")[
        "train"
    ]
    table.to_parquet(tmp_path / "a.parquet")
    table.save_to_disk(tmp_path / "saved")
    rows = [[f"images/{i}.png", caption] for i, caption in enumerate(table["caption"])]
    save_csv(tmp_path / "a.csv", [["Image", "Text"], *rows])
    turns = [
        [
            {"from": "human", "value": "<image>\nWhat does this image show?"},
            {"from": "gpt", "value": row[1]},
        ]
        for row in rows
    ]
    write_lines(
        tmp_path / "a.jsonl",
        [{"image": row[0], "conversations": each} for row, each in zip(rows, turns, strict=True)],
    )
    for name in ("a.parquet", "saved", "a.csv", "a.jsonl"):
        assert read(tmp_path / name, seeing[0]) == expected
        assert (tmp_path / "set.safetensors").read_bytes() == whole, name
    with pytest.raises(InputError, match=r"line 1 has an image.*--text-column"):
        read(folder)
    assert read(folder, text_column="caption") == [TOKENIZER(row[1])["input_ids"] for row in rows]


def test_folders_and_columns_of_images_as_people_keep_them(seeing, read, tmp_path):
    source = vision.write_captions(tmp_path / "pictures", 3)
    expected = read(source, seeing[0])
    whole = (tmp_path / "set.safetensors").read_bytes()
    rows = [json.loads(line) for line in (source / "metadata.jsonl").read_text().splitlines()]
    names, captions = ([row[key] for row in rows] for key in ("file_name", "caption"))

    def lay_out(name, subfolders, sidecars=True):
        for i, (subfolder, caption) in enumerate(zip(subfolders, captions, strict=True)):
            (folder := tmp_path / name / subfolder).mkdir(parents=True, exist_ok=True)
            shutil.copy(source / f"{i}.png", folder)
            if sidecars:
                (folder / f"{i}.txt").write_text(caption)
                (folder / f"{i}.json").write_text("{}")
        return tmp_path / name

    flickr = lay_out("flickr", ["Images"] * 3, sidecars=False)
    save_csv(flickr / "captions.txt", [["image", "caption"], *zip(names, captions, strict=True)])
    paths = [str(source / name) for name in names]
    table = datasets.Dataset.from_dict({"jpg": paths, "text": captions})
    table = table.cast_column("jpg", datasets.Image())
    for form in (
        flickr,
        lay_out("classes", ["cat", "dog", "dog/puppy"]),
        lay_out("nested", ["", "", "more"]),
        [{"img": [path], "caption": text} for path, text in zip(paths, captions, strict=True)],
        table,
        table.rename_column("jpg", "image").with_format("torch"),
    ):
        assert read(form, seeing[0]) == expected, form
        assert (tmp_path / "set.safetensors").read_bytes() == whole, form

    (tmp_path / "nested" / "notes.txt").write_text("Taken in May.")
    assert read(tmp_path / "nested", seeing[0]) == expected
    assert "leaving out `notes.txt`" in read.said
    unknown = [
        {"image": path, "sentences": [text]} for path, text in zip(paths, captions, strict=True)
    ]
    with pytest.raises(InputError, match="sample 1 has `image`, `sentences`"):
        read(unknown, seeing[0])
    assert read(unknown, seeing[0], text_column="sentences") == expected
    os.truncate(paths[1], 99)
    with pytest.raises(InputError, match=r"sample 2 cannot be read.*truncated"):
        read(table.to_iterable_dataset(), seeing[0])


def test_a_job_that_is_killed_leaves_no_pixels_behind(seeing, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    images = vision.write_captions(tmp_path / "images", 3)
    command = ["compress", seeing[0], "-o", tmp_path / "out", "--dataset", images, "--verbose"]
    recipe = peers.recipe_text(
        AutoRoundModifier={
            "scheme": "W4A16",
            "ignore": ["lm_head", "re:.*vision", "re:.*projector"],
            "iters": 100_000,
        }
    )
    (tmp_path / "recipe.yaml").write_text(recipe)
    with subprocess.Popen(
        [EXECUTABLE, *command, "--recipe", tmp_path / "recipe.yaml"],
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        text=True,
    ) as job:
        assert any("After postprocess" in line for line in job.stderr)
        waiting = list(scratch.rglob("*.safetensors"))
        job.kill()
        job.stderr.read()  # It ends once all that the job started has.
    assert waiting
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (Path.unlink, "no such file"),
        (lambda path: path.write_text("no"), "damaged"),
        (lambda path: os.truncate(path, 99), "truncated"),
        (lambda path: Image.new("F", (9, 9), 0.5).save(path, "TIFF"), "32-bit"),
    ],
)
def test_a_bad_image_is_named_with_its_row(damage, message, seeing, read, tmp_path):
    folder = vision.write_captions(tmp_path / "images", 3)
    damage(folder / "1.png")
    with pytest.raises(InputError, match=rf"metadata.jsonl line 2: .*1\.png.*{message}"):
        read(folder, seeing[0])


def test_a_long_caption_is_cut_early_and_its_image_is_kept(seeing, read, tmp_path):
    folder = vision.write_captions(tmp_path / "images", 1)
    write_lines(folder / "metadata.jsonl", [{"image": "0.png", "caption": "Many words. " * 9000}])
    (whole,) = read(folder, seeing[0])
    (cut,) = read(folder, seeing[0], max_tokens=64)
    assert 200 < len(cut) < len(whole) / 2
    assert cut[:200] == whole[:200]
    assert "0.pixel_values" in load_file(tmp_path / "set.safetensors")
