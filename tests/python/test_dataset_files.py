"""The same rows give the same tokens from every kind of file that common tools save."""

import bz2
import gzip
import json
import lzma
import random
import resource
import shutil
import zipfile

import pandas as pd
import peers
import pyarrow as pa
import pytest
from burnish._companion.files import LineTable, Opener, TextTable
from burnish._companion.processor import Processor
from burnish._companion.tables import read_slices
from product import assert_refused, burnish, burnish_json, write_ids, write_lines
from pyarrow import feather, parquet
from reading import TOKENIZER, rows_in, save_csv
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

from burnish import InputError

TEXTS = ["A café, with a comma.", '"Quoted," she began.', "2024", "1e3", "The last one."]
IDS = [TOKENIZER(text)["input_ids"] for text in TEXTS]
ROWS = [{"id": i, "text": text} for i, text in enumerate(TEXTS)]


COMPRESSORS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def save_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as stream:
        stream.write_table(table, max_chunksize=2)


def save_all_formats(folder, rows):
    table = pa.Table.from_pylist(rows)
    write_lines(folder / "a.jsonl", rows)
    (folder / "a.json").write_text(json.dumps(rows))
    save_csv(folder / "a.csv", [list(rows[0]), *(row.values() for row in rows)])
    parquet.write_table(table, folder / "a.parquet", row_group_size=3)
    feather.write_feather(table, folder / "a.feather", chunksize=2)
    save_stream(table, folder / "a.arrow")
    return sorted(folder.glob("a.*"))


@pytest.mark.parametrize("suffix", ["", ".zip", *COMPRESSORS])
def test_every_format_is_read_plain_or_compressed(suffix, read, tmp_path):
    for file in save_all_formats(tmp_path, ROWS):
        packed = file.with_name(file.name + suffix)
        if suffix == ".zip":
            with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.write(file, file.name)
        elif suffix:
            packed.write_bytes(COMPRESSORS[suffix](file.read_bytes()))
        assert read(packed) == IDS, packed.name


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_compressed_file_is_read_to_its_end_or_refused(suffix, read, tmp_path):
    parts = [COMPRESSORS[suffix]((json.dumps(row) + "\n").encode()) for row in ROWS]
    (file := tmp_path / f"a.jsonl{suffix}").write_bytes(b"".join(parts))
    assert read(file) == IDS
    file.write_bytes(b"".join(parts)[:-9])
    with pytest.raises(InputError, match=f"{file.name} cannot be read"):
        read(file)


@pytest.mark.parametrize("orient", ["columns", "index", "records", "split", "table"])
@pytest.mark.parametrize("indent", [None, 1])
def test_json_as_pandas_saves_it(orient, indent, read, tmp_path):
    for index in (range(5), [10, 9, 200, 3, 1], list("vwxyz")):
        pd.DataFrame(ROWS, index=index).to_json(tmp_path / "a.json", orient=orient, indent=indent)
        assert read(tmp_path / "a.json") == IDS


@pytest.mark.parametrize(
    "contents",
    [
        json.dumps({"data": ROWS}),
        json.dumps({"tags": ["a"], "data": ROWS}) + "\n\n",
        '{"data": [\n' + ",\n".join(map(json.dumps, ROWS)) + "]}",
        json.dumps({"id": list(range(5)), "text": TEXTS}),
        pd.Series(TEXTS).to_json(),
    ],
    ids=["wrapped", "beside another list", "a row a line", "columns", "series"],
)
def test_json_that_wraps_its_rows(contents, read, tmp_path):
    (tmp_path / "a.json").write_text(contents)
    assert read(tmp_path / "a.json") == IDS


def test_a_single_row_is_not_taken_for_a_table(read, tmp_path):
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    expected = [TOKENIZER.apply_chat_template(chat)["input_ids"]]
    assert read(write_lines(tmp_path / "a.json", [{"messages": chat}])) == expected
    assert read(write_lines(tmp_path / "a.json", [{"input_ids": [4, 5]}])) == [[4, 5]]
    with pytest.raises(InputError, match="line 1 has `dialog`"):
        read(write_lines(tmp_path / "a.json", [{"dialog": chat}]))


def test_a_tsv_file_that_quotes_nothing_keeps_its_quotes(read, tmp_path):
    texts = ['"All of it"', *TEXTS, '"Never closed', "After."]
    expected = [TOKENIZER(text)["input_ids"] for text in texts]
    for header, start in (("id\ttext", "1\t"), ("text", "")):
        (tmp_path / "a.tsv").write_text("\n".join([header, *(start + text for text in texts)]))
        assert read(tmp_path / "a.tsv") == expected
        assert "its quotes are text" in read.said
    (tmp_path / "cut.tsv").write_text('id\ttext\n1\t"Two\nlines"\n2\t"Cut o')
    with pytest.raises(InputError, match="line 4 is not valid CSV"):
        read(tmp_path / "cut.tsv")


def test_rows_in_a_text_file_are_not_read_as_prose(read, tmp_path):
    rows = [{"id": 1, "instruction": "Add.", "input": "1 2", "output": "3"}] * 2
    (folder := tmp_path / "data").mkdir()
    for text in ("\n".join(map(json.dumps, rows)), json.dumps(rows, indent=2), str(rows)):
        (folder / "a.txt").write_text("\n" + text)
        for name in (folder, folder / "a.txt"):
            with pytest.raises(InputError, match="starts as JSON"):
                read(name)
    pd.DataFrame(rows).to_csv(folder / "a.txt", index=False, sep="\t")
    assert read(folder / "a.txt") == read(write_lines(tmp_path / "a.jsonl", rows))
    for prose in ("Text, images and sound\nare media.", '"Hi," he said. "text": no.'):
        (folder / "a.txt").write_text(prose)
        assert read(folder / "a.txt") == [TOKENIZER(prose)["input_ids"]]


def test_any_rows_can_be_taken_in_any_number_of_turns(monkeypatch, tmp_path):
    generator = random.Random(0)
    for trial in range(12):
        monkeypatch.setattr(LineTable, "BATCH_CHARACTERS", generator.choice([1, 40, 500]))
        texts = [
            "x" + "".join(generator.choices('a",\t\né世 ', k=generator.randrange(9)))
            for _ in range(generator.randrange(2, 150))
        ]
        (folder := tmp_path / str(trial)).mkdir()
        files = save_all_formats(folder, [{"n": i, "text": text} for i, text in enumerate(texts)])
        for name in ("a.csv", "a.jsonl"):
            end = generator.choice(["\n", "\r\n", "\r"])
            (folder / name).write_text((folder / name).read_text(), "utf-8-sig", newline=end)
            files.append(folder / f"{name}.gz")
            files[-1].write_bytes(gzip.compress((folder / name).read_bytes()))
        for file in files:
            table = Opener({"text"}, print, tmp_path).open(file)
            for most in sorted(generator.choices(range(1, 200), k=3)):
                size = table.size_up_to(most)
                assert size == min(most, len(texts))
                chosen = sorted(generator.sample(range(size), min(size, 7)))
                taken = [record.value["text"] for record in table.take(chosen)]
                assert taken == [texts[i] for i in chosen], file


def test_the_pieces_of_a_text_make_it_up_whether_or_not_it_is_compressed(monkeypatch, tmp_path):
    monkeypatch.setattr(TextTable, "WHOLE_BYTES", 40)
    monkeypatch.setattr(TextTable, "PIECE_BYTES", 16)
    generator = random.Random(0)
    for _ in range(50):
        text = "".join(generator.choices("ab é世\n", k=generator.randrange(1, 99)))
        (tmp_path / "a.txt").write_text(text)
        (tmp_path / "a.txt.gz").write_bytes(gzip.compress(text.encode()))
        for name in ("a.txt", "a.txt.gz"):
            table = TextTable(tmp_path / name)
            pieces = [record.value["text"] for record in table.take(range(table.count()))]
            assert "".join(pieces) == text
            odd = table.take(range(1, len(pieces), 2))
            assert [record.value["text"] for record in odd] == pieces[1::2]


def test_damaged_files_of_every_format_are_read_or_refused(read, tmp_path):
    generator = random.Random(0)
    files = save_all_formats(tmp_path, ROWS)
    pd.DataFrame(ROWS).to_json(tmp_path / "columns.json")
    pd.DataFrame(ROWS).to_json(tmp_path / "split.json", orient="split")
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress((tmp_path / "a.csv").read_bytes()))
    for file in [*files, *(tmp_path / name for name in ("columns.json", "split.json", "b.csv.gz"))]:
        sound, refused = file.read_bytes(), 0
        for _ in range(40):
            damaged = bytearray(sound)
            damaged[generator.randrange(len(sound))] = generator.choice(b'\0\n",:[]{}7\xff')
            file.write_bytes(damaged)
            try:
                assert all(0 <= token < peers.VOCABULARY for row in read(file) for token in row)
            except InputError as error:
                assert file.name in str(error)
                refused += 1
        assert refused > 0, file.name


def test_random_slices_take_the_rows_of_a_python_slice():
    generator = random.Random(0)
    for _ in range(300):
        size = 100 * generator.randrange(1, 4)
        bounds = [generator.choice([None, generator.randrange(-100, 101)]) for _ in range(2)]
        units = generator.choices(["", "%"], k=2)
        texts = ["" if n is None else f"{n}{unit}" for n, unit in zip(bounds, units, strict=True)]
        rows = [n and n * size // 100 if unit else n for n, unit in zip(bounds, units, strict=True)]
        (term,) = read_slices(f"train[{texts[0]}:{texts[1]}]")
        assert term.rows(size) == range(size)[rows[0] : rows[1]]
    assert not read_slices("[-1%:]")[0].rows(20)


def test_the_executable_reads_what_common_tools_save(tiny, tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(
        gzip.compress(write_lines(tmp_path / "a.jsonl", ROWS).read_bytes())
    )
    save_stream(pa.Table.from_pylist(ROWS), tmp_path / "a.arrow")
    for name in ("a.jsonl.gz", "a.arrow"):
        burnish(
            "tokenize", tiny, "--dataset", tmp_path / name, "-o", tmp_path / f"{name}.safetensors"
        )
        assert rows_in(tmp_path / f"{name}.safetensors") == IDS
    # Lines of ids are read without Python, and a table on one line must not be taken for those.
    pd.DataFrame({"input_ids": IDS}).to_json(tmp_path / "ids.json")
    assert burnish_json("eval", tiny, "--dataset", tmp_path / "ids.json")["rows"] == len(IDS)


def trained_tokenizer(kind, text):
    """With tokens that span many characters, and an end token."""
    model, trainer = {
        "words": (models.BPE(), trainers.BpeTrainer),
        "no words": (models.BPE(), trainers.BpeTrainer),
        "unigram": (models.Unigram(), trainers.UnigramTrainer),
    }[kind]
    backend = Tokenizer(model)
    backend.pre_tokenizer = pre_tokenizers.Metaspace(split=kind != "no words")
    lines = [text[i : i + 200] for i in range(0, 6000, 200)]
    backend.train_from_iterator(lines, trainer(vocab_size=200, special_tokens=["</s>"]))
    backend.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 0)])
    return PreTrainedTokenizerFast(tokenizer_object=backend)


@pytest.mark.parametrize("kind", ["words", "no words", "unigram"])
def test_a_long_sample_starts_with_the_tokens_of_the_whole(kind):
    generator = random.Random(0)
    words = ["".join(generator.choices("abcd", k=generator.randrange(1, 40))) for _ in range(12)]
    text = " ".join(generator.choices(words, k=8000))
    processor = Processor("", False, given=trained_tokenizer(kind, text))
    whole = processor.tokenizer(text)["input_ids"]
    for most in (2, *generator.sample(range(3, 900), 5)):
        processor.max_tokens = most
        ids = processor.encode_text(text, [], "here")["input_ids"]
        assert ids[:most] == whole[:most]
        assert most < len(ids) < len(whole) / 2


def test_a_long_sample_is_cut_early_unless_all_of_it_is_used(read, tmp_path):
    text = "Many words. " * 9000
    chat = [{"role": "user", "content": text}]
    rows = [{"text": text}, {"messages": chat}, {"prompt": text, "completion": "Yes."}]
    file = write_lines(tmp_path / "a.jsonl", rows)
    for cut, whole in zip(read(file, max_tokens=64), read(file), strict=True):
        assert cut[:64] == whole[:64]
        assert len(cut) < 10_000 < len(text) < len(whole)
    (tmp_path / "a.txt").write_text(text)
    assert read(tmp_path / "a.txt", max_tokens=64) == [TOKENIZER(text)["input_ids"]]


def test_a_job_cuts_long_samples_early_unless_it_concatenates_them(tiny, tmp_path):
    file = write_lines(tmp_path / "a.jsonl", [{"text": "Many words. " * 9000}])
    command = ["eval", tiny, "--dataset", file, "--samples", 1, "--seq-len", 100]
    assert "only as far as --seq-len needs" in burnish(*command).stderr
    assert "has 1,081 samples" in burnish(*command, "--concatenate").stderr


def test_a_token_set_replaces_nothing_else_and_names_no_path(tiny, tmp_path):
    file, output = write_lines(tmp_path / "a.jsonl", ROWS), tmp_path / "set.safetensors"
    (mine := tmp_path / "mine").write_text("mine")
    (tmp_path / "set.safetensors.partial").symlink_to(mine)
    command = ["tokenize", tiny, "--dataset", file, "--overwrite", "-o"]
    burnish(*command, output)
    assert mine.read_text() == "mine"
    assert (tmp_path / "set.safetensors.partial").is_symlink()
    assert str(tmp_path.parent).encode() not in output.read_bytes()
    for name, target in (("a.safetensors", output), ("b.safetensors", tmp_path / "gone")):
        (tmp_path / name).symlink_to(target)
        assert_refused(*command, tmp_path / name, naming=["is a link"])

    other = shutil.copytree(tiny, tmp_path / "other")
    tokenizer = json.loads((other / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    (other / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert_refused("eval", other, "--dataset", output, naming=["vocabulary differs"])


def test_a_write_that_finds_no_room_names_its_path(tiny, tmp_path):
    file = write_ids(tmp_path / "a.jsonl", [[1] * 9000])
    (folder := tmp_path / "small").mkdir()
    assert_refused(
        *("tokenize", tiny, "--dataset", file, "-o", folder / "set.safetensors"),
        naming=[f"Cannot write {folder}/set.safetensors"],
        status=3,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )
    assert not list(folder.iterdir())


def test_warnings_about_a_dataset_name_no_local_path(tiny, out, tmp_path):
    file = write_ids(tmp_path / "a.jsonl", [[1, 2, 3], []])
    flags = ["--scheme", "W4A16", "--dataset", file, "--samples", 5]
    burnish("compress", tiny, "-o", out, *flags)
    report = json.loads((out / "burnish-report.json").read_text())
    warnings = [line for line in report["warnings"] if "a.jsonl" in line]
    assert len(warnings) == 3
    assert not any(str(tmp_path) in line for line in warnings)


def test_tables_in_a_text_file_are_known_by_their_syntax(read, tmp_path):
    for name in ("a.txt", "wiki_00"):
        with pytest.raises(InputError, match="starts as JSON"):
            read(write_lines(tmp_path / name, [{"problem": "Add."}] * 2))
    pd.DataFrame({"text": TEXTS}).to_csv(tmp_path / "a.txt")
    assert read(tmp_path / "a.txt") == IDS


@pytest.mark.parametrize(
    ("contents", "texts"),
    [
        ('text\tn\n"A\t1\nB\t2\n5"\t3\n', ['"A', "B", '5"']),
        ('n\ttext\n1\t"A\n\tB"\n2\t"C\nD"\n', ["A\n\tB", "C\nD"]),
        ('n,text\n1,"A \\"b\\", \\\\c"\n2,C:\\d\n', ['A "b", \\c', "C:\\d"]),
    ],
    ids=["stray quotes", "quoted lines with tabs", "Spark"],
)
def test_each_way_of_quoting(contents, texts, read, tmp_path):
    (tmp_path / "a.csv").write_text(contents)
    assert read(tmp_path / "a.csv") == [TOKENIZER(text)["input_ids"] for text in texts]
