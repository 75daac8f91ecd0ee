"""Raw text, through a real server and the real clients."""

import io
import json
import shutil
import tarfile

import numpy as np
import openai
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import InferenceClient

from tests.support import text_models
from tests.support.commands import run_here
from tests.support.servers import MODELS, Server, in_parallel, without, write
from tests.support.text_models import BERT, SENTENCE_FILES, encoded, hidden, logits

NAMES = ["bad", "fair", "good"]
CLASSIFIER = {"config.json": BERT | {"id2label": dict(enumerate(NAMES))}}
TEXTS = ["very " * 30 + "good", "a bad film", "猫 é unknown", "good " * 17, "bad"]
LONG = "good " * 30 + "bad " * 30
REVIEWS = '[text]\ncolumn = "review"\ntruncate = true\n[table]\nkeep = ["id"]\n'


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("text")
    for name, graph, files in (
        ("classify", {"classes": 3}, CLASSIFIER),
        ("reviews", "classify", CLASSIFIER | {"serving.toml": REVIEWS}),
        ("headless", "classify", CLASSIFIER | {"serving.toml": 'table.columns = ["id", "text"]'}),
        ("broken", "classify", {"tokenizer.json": "{"}),
        ("rerank", {"classes": 1}, {"config.json": BERT | {"id2label": {"0": "LABEL_0"}}}),
        ("embed", {}, {"config.json": BERT, **SENTENCE_FILES}),
        ("tokens", "embed", {}),
        ("first", "embed", {**SENTENCE_FILES, "serving.toml": 'text.pooling = "cls"'}),
        ("unmasked", {"classes": 3, "has_mask": False}, CLASSIFIER),
        ("fixed", {"shape": (1, 36)}, {}),
    ):
        if isinstance(graph, str):
            shutil.copytree(root / graph / "1", root / name / "1")
        else:
            text_models.export(root / name, **graph)
        text_models.write_files(root / name, files)
    shutil.copytree(MODELS / "affine", root / "affine")
    return root


@pytest.fixture(scope="module")
def server(models):
    variables = {
        "SAGEMAKER_TFS_DEFAULT_MODEL_NAME": "classify",
        "SAGEMAKER_TFS_ENABLE_BATCHING": "true",
        "SAGEMAKER_TFS_BATCH_TIMEOUT_MICROS": 20_000,
    }
    with Server(models, **variables).ready() as server:
        yield server


def send(server, model, body, kind=None, status=200, **options):
    reply = server.invoke(body, kind, f"tfs-model-name={model}", **options)
    assert reply.status_code == status, reply.text
    return reply.json()


def near(expected):
    return pytest.approx(np.asarray(expected), abs=1e-5)


def classes(text, pair=None):
    scores = np.exp(logits(text, pair))
    return [
        {"label": NAMES[i], "score": pytest.approx(scores[i] / scores.sum(), abs=1e-5)}
        for i in np.argsort(-scores)
    ]


def sigmoid(text, pair):
    return pytest.approx(1 / (1 + np.exp(-logits(text, pair)[0])), abs=1e-5)


def unit(vector):
    return vector / np.linalg.norm(vector)


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("model", ["classify", "unmasked"])
@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ({"instances": TEXTS}, None),
        ({"instances": [[text] for text in TEXTS]}, None),
        (TEXTS, None),
        ({"text": TEXTS}, None),
        ([{"id": 1, "Text": text} for text in TEXTS], None),
        ("\n".join(map(json.dumps, TEXTS)), "application/jsonlines"),
        ("\r\n\n".join(TEXTS).encode(), "text/plain"),
        ("\n".join(TEXTS).encode("utf-16"), "text/plain; charset=utf-16"),
        ("\n".join(["text", *TEXTS]).encode(), "text/csv"),
        ("\n".join(["id;text", *(f"7;{text}" for text in TEXTS)]).encode(), "text/csv"),
        (parquet(id=range(5), text=TEXTS), "application/x-parquet"),
    ],
    ids=range(11),
)
def test_every_form_gets_the_answers_of_texts_alone(server, model, body, kind):
    assert send(server, model, body, kind)["predictions"] == list(map(classes, TEXTS))


def test_a_large_request_keeps_its_order(server):
    rng = np.random.default_rng(1)
    texts = [" ".join(rng.choice(text_models.WORDS[4:], n)) for n in rng.integers(0, 39, 1500)]
    expected = [unit(hidden(text).mean(axis=0)) for text in texts]
    assert np.array(send(server, "embed", {"instances": texts})["predictions"]) == near(expected)
    assert np.array(send(server, "embed", {"inputs": texts})) == near(expected)


@pytest.mark.parametrize("model", ["tokens", "fixed"])
def test_padding_is_cut_from_the_vectors_of_tokens(server, model):
    rows = send(server, model, {"instances": TEXTS})["predictions"]
    assert [np.array(row) for row in rows] == [near(hidden(text)) for text in TEXTS]
    assert np.array(send(server, model, {"inputs": "bad"})) == near([hidden("bad")])


def test_serving_toml_wins_over_the_files(server):
    assert np.array(send(server, "first", {"inputs": "bad"})) == near([unit(hidden("bad")[0])])


@pytest.mark.parametrize("model", ["classify", "reviews", "headless"])
def test_token_ids_keep_their_answers(server, model):
    ids, types = encoded("a bad film")
    row = {"input_ids": [ids], "attention_mask": [[1] * 5], "token_type_ids": [types]}
    for body in (row, row | {"text": ["good"]}):
        outputs = send(server, model, {"inputs": body})["outputs"]
        assert np.array(outputs) == near([logits("a bad film")])


def test_token_ids_without_names_keep_their_answers(server):
    for body, kind in (({"instances": [[1, 5, 2]]}, None), ("1,5,2", "text/csv")):
        assert np.array(send(server, "unmasked", body, kind)["predictions"]) == near(
            [logits("bad")]
        )


def test_columns_are_named_by_serving_toml(server):
    rows = send(server, "reviews", 'id,review\n007,"a bad\nfilm"', "text/csv")["predictions"]
    assert rows == [{"id": "007", "logits": classes("a bad film")}]
    for body, kind in (("7,good", "text/csv"), ({"instances": [["7", "good"]]}, None)):
        assert send(server, "headless", body, kind)["predictions"] == [classes("good")]


def test_pairs(server):
    pairs = [("a film", "good"), ("a film", "very very bad")]
    objects = [{"text_pair": second, "text": first} for first, second in pairs]
    scores = [[{"label": "LABEL_0", "score": sigmoid(*pair)}] for pair in pairs]
    table = "text_pair,text\ngood,a film\nvery very bad,a film"
    for body, kind in (({"instances": pairs}, None), (objects, None), (table, "text/csv")):
        found = send(server, "rerank", body, kind)["predictions"]
        assert np.array(found) == near([logits(*pair, count=1) for pair in pairs])
    assert send(server, "rerank", {"inputs": pairs}) == scores
    assert send(server, "rerank", {"inputs": objects}) == [row[0] for row in scores]
    assert send(server, "rerank", {"inputs": objects[0]}) == scores[0][0]
    ranked = send(server, "rerank", {"query": "a film", "texts": TEXTS, "raw_scores": True})
    raw = [logits("a film", text)[0] for text in TEXTS]
    assert ranked == [
        {"index": i, "score": pytest.approx(raw[i], abs=1e-5)} for i in np.argsort(raw)[::-1]
    ]


def test_hugging_faces_reply_shapes(server):
    good, bad = classes("good"), classes("bad")
    for inputs, parameters, expected in (
        ("good", None, good[:1]),
        (["good", "bad"], None, [good[0], bad[0]]),
        ("good", {"top_k": None}, good),
        (["good", "bad"], {"top_k": 2}, [good[:2], bad[:2]]),
        (LONG, {"truncation": True, "max_length": 3}, good[:1]),
    ):
        assert send(server, "classify", {"inputs": inputs, "parameters": parameters}) == expected
    assert server.invoke({"inputs": ["good"]}, accept="text/csv").text.startswith(good[0]["label"])


def test_huggingface_hub(server):
    def client(model):
        headers = {"X-Amzn-SageMaker-Custom-Attributes": f"tfs-model-name={model}"}
        return InferenceClient(f"{server.url}/invocations", token="none", headers=headers)

    found = client("classify").text_classification("a bad film")
    assert [{"label": c.label, "score": c.score} for c in found] == classes("a bad film")
    assert len(client("classify").text_classification("good", top_k=2)) == 2
    vectors = client("embed").feature_extraction("bad", normalize=False)
    assert vectors == near([hidden("bad").mean(axis=0)])


def test_openai(server):
    create = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none").embeddings.create
    expected = [unit(hidden(text).mean(axis=0)) for text in TEXTS]
    for options in ({}, {"encoding_format": "float", "dimensions": 4}):  # Its default is base64.
        reply = create(model="embed", input=TEXTS, **options)
        assert np.array([item.embedding for item in reply.data]) == near(expected)
        assert [item.index for item in reply.data] == list(range(5)) and reply.model == "embed"
        assert reply.usage.prompt_tokens == sum(len(encoded(text)[0]) for text in TEXTS)
    body = {"model": "embed", "input": "bad"}
    assert send(server, "embed", body) == server.post("/v1/embeddings", json=body).json()
    with pytest.raises(openai.NotFoundError) as caught:
        create(model="text-embedding-3-small", input="bad")
    assert caught.value.code == "model_not_found"
    for change, words in (
        ({"input": [[1, 2]]}, "token ids"),
        ({"input": []}, "empty list"),
        ({"input": LONG}, "40 tokens, got 62"),
        ({"dimensions": 2}, "model's 4, got 2"),
        ({"model": "classify"}, "no embeddings"),
        ({"model": "affine"}, "takes no text"),
    ):
        with pytest.raises(openai.BadRequestError) as caught:
            create(**body | change)
        assert words in caught.value.body["message"]


@pytest.mark.parametrize(
    ("model", "body", "kind", "words"),
    [
        ("classify", ["good", LONG], None, "instance 1: expected at most 40 tokens, got 62"),
        ("classify", "a " * 2_000_000, "text/plain", "got a text of 4000000 bytes"),
        ("reviews", " " * 9000 + "a", "text/plain", "mostly not words"),
        ("classify", b"good\n\xff", "text/plain", "instance 1: expected text in UTF-8"),
        ("classify", "\n", "text/plain", "empty body"),
        ("classify", {"instances": ["a", None]}, None, "null"),
        ("classify", {"instances": ["a", 1]}, None, "instance 1"),
        ("classify", {"instances": [["a", "a", "a"]]}, None, "or a pair"),
        ("classify", {"instances": [["a", "a"], ["a"]]}, None, "or a pair"),
        ("classify", {"instances": [{"text": ["a", "a"]}]}, None, "one text in every record"),
        ("classify", "id,review\n1,good", "text/csv", "call its column 'text'"),
        ("classify", {"inputs": "a", "parameters": {"beams": 2}}, None, "'beams'"),
        ("classify", {"inputs": "a", "parameters": {"top_k": 0}}, None, "'top_k'"),
        ("classify", {"query": "a", "texts": ["a"]}, None, "one score"),
        ("embed", {"input": "a", "model": "other"}, None, "tfs-model-name chooses"),
        ("broken", {"inputs": "a"}, None, "cannot load the model's tokenizer"),
    ],
    ids=range(16),
)
def test_refusals(server, model, body, kind, words):
    assert words in send(server, model, body, kind, 400)["error"]


def test_other_models_refuse_plain_text(server):
    assert "tokenizer.json" in send(server, "affine", "1", "text/plain", 415)["error"]


def test_truncation(server):
    body = f"{LONG}\n{'猫 ' * 500_000}".encode()
    expected = [classes("good " * 30 + "bad " * 8), classes("猫 " * 38)]
    assert send(server, "reviews", body, "text/plain")["predictions"] == expected


def test_texts_of_different_lengths_merge(server):
    texts = ["good " * (n % 14) + "bad" for n in range(56)]
    before = server.metric("batch_size_count")
    found = in_parallel(lambda text: server.predict([text])[0], texts, 14)
    assert found == list(map(classes, texts))
    assert 0 < server.metric("batch_size_count") - before < len(texts)


def test_transform_keeps_ids(server, tmp_path):
    rows = "".join(f"0{n},{text}\n" for n, text in enumerate(TEXTS))
    source, output = write(tmp_path / "in.csv", f"id,review\n{rows}"), tmp_path / "out.jsonl"
    result = run_here(
        "transform",
        "--url",
        server.url,
        source,
        "-o",
        output,
        "--attributes",
        "tfs-model-name=reviews",
    )
    assert result.returncode == 0, result.stderr
    assert list(map(json.loads, output.read_text().splitlines())) == [
        {"id": f"0{n}", "logits": classes(text)} for n, text in enumerate(TEXTS)
    ]


def test_without_the_extra_only_text_is_refused(serve, models, tmp_path):
    server = serve(models / "unmasked", **without(tmp_path, "tokenizers"))
    assert "[tokenizers]" in send(server, "unmasked", {"inputs": "a"}, status=400)["error"]
    assert np.array(server.predict([[1, 5, 2]])) == near([logits("bad")])


def found_by_inspect(path):
    return json.loads(run_here("inspect", path, "--json").stdout)["models"][0]["versions"][0]


def test_inspect(models):
    assert 'max_length = 40, truncate = false, classes = ["bad", "fair", "good"]' in (
        run_here("inspect", models / "classify").stdout
    )
    assert "cannot load" in found_by_inspect(models / "broken")["text_refusal"]


def test_the_files_travel_with_the_model(models, tmp_path):
    export = tmp_path / "export"
    shutil.copytree(models / "embed/1", export / "saved_model/1")
    text_models.write_files(export, {"config.json": BERT, **SENTENCE_FILES})
    expected = found_by_inspect(export)["text"] | {"tokenizer": "1/tokenizer.json"}
    assert (expected["pooling"], expected["normalize"]) == ("mean", True)
    archive = tmp_path / "model.tar.gz"
    assert run_here("package", export / "saved_model", "-o", archive).returncode == 0
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path / "packed", filter="data")
    assert found_by_inspect(tmp_path / "packed")["text"] == expected
    (export / "tokenizer.json").rename(export / "saved_model/words.json")
    write(export / "saved_model/serving.toml", 'text.tokenizer = "words.json"')
    assert run_here("import", export, tmp_path / "imported").returncode == 0
    assert found_by_inspect(tmp_path / "imported")["text"] == expected


def test_no_text_is_lost_or_misread(server):
    def ask(model, body, kind, status=200):
        reply = server.invoke(body, kind, f"tfs-model-name={model}")
        assert reply.status_code == status, reply.text
        return reply.json()

    line = '{"inputs": "good film"}\n'
    one, two = (ask("classify", line * n, "application/jsonlines")["predictions"] for n in (1, 2))
    assert [row[0]["label"] for row in two] == [one[0][0]["label"]] * 2
    ask("classify", 'id\ttext\n1\t"good" film\n2\tbad\n', "text/csv", 400)
    pair = {"text": "good", "passage": "bad"}
    for body in ({"inputs": pair}, {"instances": [pair]}):
        assert "'passage'" in ask("rerank", body, None, 400)["error"]
