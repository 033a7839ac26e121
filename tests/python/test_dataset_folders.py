"""Which of a folder's files are read. Each row or document is a number, to be told apart."""

import gzip
import json
import random
import zipfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from reading import TOKENIZER

from burnish import InputError

SPARK = "part-0000{}-3f2b8c1e-9a7d-4e55-b0c1-5d6e7f8a9b0c-c000"
NOTE = "Downloaded on Monday."


def lay_out(folder, files):
    """A file holds a text as it is, a dict as JSON, or a list of numbers as rows."""
    for name, contents in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, list):
            frame = pd.DataFrame({"text": [str(number) for number in contents]})
            if ".parquet" in name:
                frame.to_parquet(path)
            elif ".csv" in name:
                frame.to_csv(path)
            else:
                frame.to_json(path, orient="records", lines=True)
        else:
            data = (contents if isinstance(contents, str) else json.dumps(contents)).encode()
            path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return folder


def numbers_in(rows):
    return [int(TOKENIZER.decode(row[1:])) for row in rows]


PAGES = {f"{name}.md": str(i).ljust(99) for i, name in enumerate(("faq", "intro", "train"), 1)}
FOLDERS = {
    "mixed shards": {"train-0.jsonl": [1], "train-1.jsonl.gz": [2], "train-2.parquet": [3]},
    "hub": {
        "data/train-00000-of-00002-123456.parquet": [1],
        "data/train-00001-of-00002-ab12cd.parquet": [2, 3],
        "data/test-00000-of-00001.parquet": [9],
        "README.md": NOTE,
    },
    "FineWeb": {
        "data/CC-MAIN-2024-10/000_00000.parquet": [1],
        "data/CC-MAIN-2024-10/001_00000.parquet": [2],
        "data/CC-MAIN-2024-18/000_00000.parquet": [3],
    },
    "C4": {
        "c4-train.00000-of-00002.json.gz": [1],
        "c4-train.00001-of-00002.json.gz": [2, 3],
        "c4-validation.00000-of-00001.json.gz": [9],
    },
    "Spark": {
        SPARK.format(0) + ".snappy.parquet": [1, 2],
        SPARK.format(1) + ".snappy.parquet": [],
        SPARK.format(2) + ".snappy.parquet": [3],
        f".{SPARK.format(0)}.snappy.parquet.crc": "crc",
        "_SUCCESS": "",
        "_temporary/0/part-00009.parquet": [9],
    },
    "Spark text": {"part-00000": "1", "part-00001": "2", "part-00002.gz": "3", "_SUCCESS": ""},
    "zipped shards": {"0.jsonl.zip": [1], "1.csv.zip": [2, 3], "description.txt": NOTE},
    "any names": {"code.jsonl": [1], "licensed_books.jsonl": [2], "more/a/b/c/d/e/f.csv": [3]},
    "a note": {"train.jsonl.gz": [1, 2, 3], "notes.txt": NOTE, "source.md": NOTE},
    "a note beside text": {"a.txt.gz": "1", "b.txt": "2", "more/c.md": "3", "NOTES.txt": NOTE},
    "documents with common names": {"about.md": "1", "config.md": "2", "dev.md": "3"},
    "metadata": {"metadata.json": {"text": NOTE}, "shards/a.jsonl": [1, 2, 3]},
    "metadata beside text": {
        "metadata.json": {"rows": 3},
        "summary.json": {"files": ["a.txt", "b.txt"]},
        "settings.json": {"seed": 1},
        **{f"{i}.txt": str(i).ljust(99) for i in (1, 2, 3)},
    },
    "a table of something else": {"rows.jsonl": [1, 2, 3], "sizes.csv": "name,size\na,1\nb,2\n"},
    "train in a document's name": {"a.txt": "1", "a_train.txt": "2", "how_to_train.txt": "3"},
    "train in a table's name": {"cars.jsonl": [1], "train_times.jsonl": [2, 3]},
    "train among documents": {"a/x.md": "1", "b/train.md": "2", "b/y.md": "3"},
    "splits of text": {"wiki.train.0.raw": "1", "wiki.train.1.raw": "2", "wiki.train.2.raw": "3"}
    | {"wiki.test.0.raw": "9"},
    "splits in subfolders": {"en/train.csv": [1, 2], "en/test.csv": [9], "fr/train.csv": [3]},
    "splits inside a name": {"training_data/train.csv": [1, 2, 3], "training_data/dev.csv": [9]},
    "only test is named": {"rows.jsonl": [1, 2, 3], "rows_test.jsonl": [9]},
    "two formats": {"train.jsonl": [1, 2, 3], "train.parquet": [1, 2, 3], "train.csv": [1, 2, 3]},
    "half unpacked": {"x-0.jsonl.gz": [1], "x-1.jsonl": [2, 3], "x-1.jsonl.gz": [2, 3]},
    "text unpacked": {"a.txt": "1", "a.txt.gz": "1", "b.txt": "2", "c.txt": "3"},
    "whole and in shards": {"a/all.jsonl": [1, 2, 3], "b/0.parquet": [1], "b/1.parquet": [2, 3]},
    "its first rows": {"all.jsonl": [1, 2, 3], "a_sample.jsonl": [1, 2]},
    "train among pages": PAGES,
    "titles": PAGES | {"titles.json": '["An intro", "The FAQ"]'},
    "an index": PAGES | {"index.csv": "filename,title\nfaq.md,A b\nintro.md,C d\n"},
    "samples with any name": {"algebra.jsonl": [1], "statistics.jsonl": [2, 3]},
    "downloaded twice": {"data.jsonl": [1, 2, 3], "data (1).jsonl": [1, 2, 3]},
    "a page twice": PAGES | {"train (1).md": PAGES["train.md"]},
    "whole and in parts": {"all.jsonl": [1, 2, 3], "x.jsonl": [1], "y.jsonl": [2, 3]},
    "one name for other rows": {"train.csv": [1], "train.jsonl": [2, 3]},
}


@pytest.mark.parametrize("files", FOLDERS.values(), ids=list(FOLDERS))
def test_each_training_row_is_read_once_and_nothing_else(files, read, tmp_path):
    assert numbers_in(read(lay_out(tmp_path / "data", files))) == [1, 2, 3]


def test_files_that_only_start_alike_are_both_read(read, tmp_path):
    folder = lay_out(tmp_path / "data", {"a.jsonl": [1, 2, 3], "b.jsonl": [1, 2, 4]})
    assert numbers_in(read(folder)) == [1, 2, 3, 1, 2, 4]


def test_the_files_that_are_read_and_left_out_are_listed(read, tmp_path):
    files = {"train.jsonl": [1], "train.parquet": [1], "test.csv": [2], "notes.txt": NOTE}
    read(lay_out(tmp_path / "data", files))
    assert (
        "reading `train.jsonl`; leaving out `notes.txt`, `test.csv`, `train.parquet`" in read.said
    )
    assert not read.warnings


@pytest.mark.parametrize(
    ("split", "numbers"),
    [("", [1]), ("test", [3]), ("train_gen", [2]), ("gen", [2]), ("extra", [4]), ("sub", [5])],
)
def test_a_split_is_named_by_its_word_its_file_or_its_folder(split, numbers, read, tmp_path):
    names = ["train_sft-0", "train_gen-0", "test_sft-0", "extra", "sub/a"]
    files = {f"{name}.jsonl": [i] for i, name in enumerate(names, start=1)}
    files["train_sft-0.jsonl"] = [str(1).ljust(99)]
    assert numbers_in(read(lay_out(tmp_path / "data", files), split=split)) == numbers


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train-0.jsonl": [1], "train-1.jsonl.lz4": "?"}, 'cannot read a ".lz4"'),
        ({"rows.tar": "?" * 99, "source.txt": NOTE}, "and also `rows.tar`"),
        ({"train-0.jsonl": [1], "train-1.parquet": "?"}, "train-1.parquet cannot be read"),
        ({"rows.csv": "body\n" + "A b\n" * 9, "source.txt": NOTE}, "has `body`"),
        ({"README.md": NOTE}, "holds no dataset"),
        ({"chat.jsonl": [1], "x_train.jsonl": [2], "x_test.jsonl": [3]}, "and also `chat.jsonl`"),
        ({"train.jsonl": [1], "train_more.jsonl": [2, 3]}, "and also `train_more.jsonl`"),
        ({"0.parquet": [1], "_delta_log/0.json": {}}, "deleted rows"),
        ({"test.jsonl": [1], "val.jsonl": [2]}, "no split `train`"),
    ],
)
def test_nothing_is_read_in_place_of_data_that_cannot_be(files, message, read, tmp_path):
    with pytest.raises(InputError, match=message):
        read(lay_out(tmp_path / "data", files))


def test_links_are_followed_once_and_a_broken_one_is_no_empty_shard(read, tmp_path):
    folder = lay_out(tmp_path / "data", {"0.jsonl": [1]})
    (folder / "loop").symlink_to(folder)
    (folder / "more").symlink_to(lay_out(tmp_path / "elsewhere", {"1.jsonl": [2]}))
    assert numbers_in(read(folder)) == [1, 2]
    (folder / "2.jsonl").symlink_to("gone")
    with pytest.raises(InputError, match=r"2\.jsonl cannot be read"):
        read(folder)


def test_a_zip_archive_of_several_files_is_a_folder(read, tmp_path):
    folder = lay_out(tmp_path / "data", FOLDERS["hub"])
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for file in folder.rglob("*"):
            archive.write(file, file.relative_to(tmp_path))
    assert numbers_in(read(tmp_path / "data.zip")) == [1, 2, 3]
    assert numbers_in(read(tmp_path / "data.zip", split="test")) == [9]


def test_random_folders_of_shards_copies_and_notes_give_each_row_once(read, tmp_path):
    generator = random.Random(0)
    formats = [".jsonl", ".jsonl.gz", ".csv", ".csv.xz", ".parquet"]
    patterns = ["train-{:05}-of-00004", "{:03}_00000", "data/shard{}", "train/{}", "{}/rows", SPARK]
    notes = {"README.md": NOTE, "log.txt": NOTE, "metadata.json": {"text": NOTE}, "test.csv": [99]}
    for trial in range(30):
        pattern = generator.choice(patterns)
        files = dict(generator.sample(list(notes.items()), 2))
        for shard in range(4):
            for suffix in generator.sample(formats, generator.choice([1, 1, 2])):
                files[pattern.format(shard) + suffix] = [2 * shard, 2 * shard + 1]
        assert numbers_in(read(lay_out(Path(tmp_path, str(trial)), files))) == list(range(8)), files


def test_a_format_can_be_chosen_where_a_small_table_stands_beside_documents(read, tmp_path):
    folder = lay_out(tmp_path / "data", PAGES | {"queries.csv": [8, 9]})
    with pytest.raises(InputError, match=r"`queries.csv`, and also `faq.md`.*--split"):
        read(folder)
    assert numbers_in(read(folder, split="*.md")) == [1, 2, 3]


def test_zstd_shards_are_read_and_not_the_note_beside_them(read, tmp_path):
    folder = lay_out(tmp_path / "data", {"about.txt": NOTE})
    (folder / "0.jsonl.zstd").write_bytes(pa.compress(b'{"text": "1"}', "zstd", asbytes=True))
    assert numbers_in(read(folder)) == [1]
