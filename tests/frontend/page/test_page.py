"""The server's description of itself, read by a browser, a generated client and `inspect`."""

import csv
import importlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import requests
from openapi_spec_validator import validate
from playwright.sync_api import expect, sync_playwright

from tests.support import text_models
from tests.support.servers import (
    ATTRIBUTES,
    BIN,
    MODELS,
    ROOT,
    Server,
    last_line,
    run_command,
    write,
    write_program,
)

expect.set_options(timeout=40_000)
NAMES = ["bad", "<img src=x onerror=alert(1)>", "=good"]
TABLE = '[table]\ncolumns = ["id", "length", "width", "petal length", "petal width"]\nkeep = ["id"]'


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("described")
    for name in ("iris", "colors"):
        shutil.copytree(ROOT / f"examples/{name}/model/{name}", root / name)
    for name in ("affine", "customers", "encoded", "tabular"):
        shutil.copytree(MODELS / name, root / name)
    write(root / "affine/labels.json", '{"stable": 1, "canary": 2}')
    write(root / "affine/serving.toml", "[traffic]\nstable = 9\ncanary = 1")
    write(shutil.copytree(root / "iris", root / "flowers") / "serving.toml", TABLE)
    text_models.export(root / "reviews", classes=3)
    config = text_models.BERT | {"id2label": dict(enumerate(NAMES))}
    text_models.write_files(root / "reviews", {"config.json": config})
    return root


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The command of an installed wheel, which lacks any file that the packaging forgets."""
    folder = tmp_path_factory.mktemp("wheel")
    shutil.copytree(
        ROOT / "sagemaker_tfs",
        folder / "source/sagemaker_tfs",
        ignore=shutil.ignore_patterns("__pycache__", "*.so"),
    )
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder / "source")
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--target", folder / "site"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *options, folder / "source"], check=True
    )
    program = f"""
import os, sys
os.environ["PYTHONPATH"] = {str(folder / "site")!r}
os.execv(sys.executable, [sys.executable, "-P", "-m", "sagemaker_tfs", *sys.argv[1:]])
"""
    return write_program(folder / "sagemaker-tfs", program)


@pytest.fixture(scope="module")
def server(models, installed):
    with Server(
        models, command=installed, SAGEMAKER_TFS_DEFAULT_MODEL_NAME="iris"
    ).ready() as found:
        yield found


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "these tests need Debian's chromium"
    # Nothing but the page may reach the network.
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=[offline])


@pytest.fixture
def page(browser, request):
    with browser.new_context(viewport={"width": 1280, "height": 860}) as context:
        page, problems = context.new_page(), []
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on("console", lambda m: "Content Security" in m.text and problems.append(m.text))
        yield page
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{request.node.name}.png"), full_page=True)
        assert not problems


def opened(page, server, model):
    page.goto(f"{server.url}/#model={model}")
    expect(page.get_by_role("heading", level=1)).to_have_text(model)
    return page.get_by_role("region", name="Reply")


def send(page):
    page.get_by_role("button", name="Send").click()


def test_only_a_browser_gets_the_page(server):
    assert server.get("/").json() == {"status": "alive"}
    reply = requests.get(server.url, headers={"Accept": "text/html,*/*"}, timeout=60)
    assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
    assert f"open {server.url}/ in a browser" in server.log
    assert server.get("/page/..%2F__init__.py").status_code == 404


def test_a_table_by_keyboard_with_its_code_and_charts(page, server):
    reply = opened(page, server, "flowers")
    page.get_by_role("textbox").first.focus()
    for value in ("007", "6.7", "3", "5.2", "2.3"):
        page.keyboard.press("Control+A")
        page.keyboard.type(value)
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(reply.get_by_role("cell")).to_have_text(["007", re.compile("0.99191"), "virginica"])
    expect(reply).to_contain_text(re.compile(r"Version 1 answered.*decode \d"))
    code = page.get_by_role("region", name="The same call in code")
    variables = {"AWS_ACCESS_KEY_ID": "x", "AWS_SECRET_ACCESS_KEY": "x"}
    variables |= {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
    for tab, program in (("boto3", sys.executable), ("Python", sys.executable), ("curl", "bash")):
        code.get_by_role("tab", name=tab).click()
        command = [program, "-c", code.locator("pre").text_content()]
        output = subprocess.check_output(command, env=os.environ | variables, timeout=120)
        assert json.loads(output)["predictions"][0]["species"] == "virginica"
    expect(page.locator("figure", has_text="p99")).to_contain_text(re.compile(r"\d ms"))


def test_an_uploaded_table_keeps_its_long_ids_in_the_download(page, server):
    reply = opened(page, server, "flowers")
    record = {"length": 5.1, "width": 3.5, "petal length": 1.4, "petal width": 0.2}
    lines = "\n".join(json.dumps({"id": id, **record}) for id in (2**63 - 1, "=1+1"))
    page.get_by_role("tab", name="File").click()
    file = {"name": "rows.JSONL", "mimeType": "", "buffer": lines.encode()}
    page.locator("input[type=file]").set_input_files(file)
    send(page)
    expect(reply.get_by_role("cell").first).to_have_text(str(2**63 - 1))
    with page.expect_download() as download:
        reply.get_by_role("button", name="Download CSV").click()
    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert [row["id"] for row in rows] == [str(2**63 - 1), "'=1+1"]
    assert float(rows[0]["probabilities_0"]) == pytest.approx(0.99743, abs=1e-4)


def test_an_image(page, server):
    reply = opened(page, server, "colors")
    page.locator("input[type=file]").set_input_files(ROOT / "examples/colors/fruit.png")
    expect(page.get_by_alt_text("The chosen image")).to_be_visible()
    send(page)
    expect(reply.locator(".bars span").first).to_have_text("orange")


def test_a_text_whose_class_names_stay_text_in_the_dark(page, server):
    page.emulate_media(color_scheme="dark")
    reply = opened(page, server, "reviews")
    page.get_by_role("textbox", name="text").fill('a "very" good\nfilm')
    send(page)
    expect(reply.locator(".bars")).to_contain_text("<img src=x onerror=alert(1)>")


def test_an_error_in_the_servers_words_on_a_narrow_screen(page, server):
    page.set_viewport_size({"width": 375, "height": 700})
    opened(page, server, "iris")
    page.get_by_label("measurements[2]").fill("oops")
    send(page)
    expect(page.get_by_role("alert")).to_contain_text(re.compile("400: .*measurements.*oops"))
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_a_version_is_chosen_behind_a_path_prefix(page, server):
    def proxy(route):
        url = route.request.url
        assert url.startswith(prefix), url
        route.fulfill(response=route.fetch(url=url.replace(prefix, server.url + "/")))

    prefix = f"{server.url}/behind/a/prefix/"
    page.route("**/*", proxy)
    page.goto(prefix)
    link = page.get_by_role("link", name="affine")
    expect(link).to_contain_text("v1 · stable · 90%")
    link.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("affine")
    page.get_by_label("Version").select_option("2")
    page.get_by_role("tab", name="Raw").click()
    send(page)
    expect(page.get_by_role("region", name="Reply")).to_contain_text("Version 2 answered")
    page.unroute_all(behavior="ignoreErrors")


def test_the_list_of_ten_thousand_models_loads_none(page, tmp_path):
    for number in range(10_000):
        write(tmp_path / f"tenant-{number}/saved_model.pb", "")
    shutil.copytree(MODELS / "affine/1", tmp_path / "tenant-9876", dirs_exist_ok=True)
    with Server(tmp_path, "--on-demand").ready() as server:
        page.goto(server.url)
        expect(page.locator("#count")).to_have_text("100 of 10000 models")
        page.get_by_role("button", name="Show more").click()
        expect(page.locator("#count")).to_have_text("200 of 10000 models")
        page.get_by_label("Find a model").fill("TENANT-9876")
        expect(page.locator("nav li")).to_have_count(1)
        assert run_command("inspect", server.url).stdout.count(": not loaded") == 10_000
        assert server.metric("loaded_models") == 0
        page.get_by_role("link", name="tenant-9876").click()
        send(page)
        expect(page.get_by_role("cell")).to_have_count(1)
        assert "/models/tenant-9876/invoke" in server.get("/openapi.json").json()["paths"]


def test_every_example_works_and_both_sides_match_their_schemas(server):
    validate(document := server.get("/openapi.json").json())
    operation, schemas = (
        document["paths"]["/invocations"]["post"],
        document["components"]["schemas"],
    )
    examples = operation["requestBody"]["content"]["application/json"]["examples"]
    assert len(examples) == 8
    for key, example in examples.items():
        header = operation["parameters"][0]["examples"][key]["value"]
        reply = server.invoke(example["value"], headers={ATTRIBUTES: header})
        assert reply.status_code == 200, (key, reply.text)
        jsonschema.validate(example["value"], schemas[f"{key}Request"])
        jsonschema.validate(reply.json(), schemas[f"{key}Reply"])
    record = schemas["FlowersRequest"]["properties"]["instances"]["items"]
    assert record["required"] == ["length", "width", "petal length", "petal width"]
    assert record["properties"]["width"] == {"type": "number", "format": "float"}


def test_a_generated_client_calls_the_example(server, tmp_path, monkeypatch):
    document = write(tmp_path / "openapi.json", server.get("/openapi.json?model=iris").text)
    options = ["--path", document, "--meta", "none", "--output-path", tmp_path / "generated"]
    config = ["--config", write(tmp_path / "config.json", '{"post_hooks": []}')]
    subprocess.run([BIN / "openapi-python-client", "generate", *options, *config], check=True)
    monkeypatch.syspath_prepend(tmp_path)
    package, types, invoke = (
        importlib.import_module(f"generated{name}")
        for name in ("", ".models", ".api.default.invoke")
    )
    body = types.IrisRequest(instances=[[6.7, 3.0, 5.2, 2.3]])
    with package.Client(server.url) as client:
        assert invoke.sync(client=client, body=body).predictions[0].species == "virginica"


def test_inspect_prints_the_same_for_a_server_as_for_its_folder(server, models):
    variables = {"SAGEMAKER_TFS_DEFAULT_MODEL_NAME": "iris", "SAGEMAKER_BIND_TO_PORT": server.port}
    folder, url = (
        run_command("inspect", each, **variables).stdout for each in (models, server.url)
    )
    assert url.replace(f"path: {server.url}", f"path: {models}") == folder
    assert "takes a table: id (optional), length" in url
    assert "cannot reach" in last_line(run_command("inspect", "http://127.0.0.1:1").stderr)


def test_a_model_behind_a_script_gets_no_schema(serve, tmp_path):
    shutil.copytree(MODELS / "affine", tmp_path / "affine")
    write(tmp_path / "code/inference.py", "def handler(data, context): return 'hi', 'text/plain'")
    server = serve(tmp_path)
    validate(document := server.get("/openapi.json").json())
    operation = document["paths"]["/invocations"]["post"]
    assert "behind a script" in operation["description"]
    assert operation["requestBody"]["content"] == {"*/*": {}}
    assert "script: code/inference.py" in run_command("inspect", server.url).stdout
