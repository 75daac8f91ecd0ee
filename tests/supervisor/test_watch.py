import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.samples import export_offset
from tests.support.servers import eventually, write

DATA_FILE = "variables/variables.data-00000-of-00001"


def test_versions_and_labels_change_with_no_failed_request(serve, tmp_path):
    model, draft = tmp_path / "live/m", export_offset(tmp_path / "draft", 2)
    export_offset(model / "1", 1)
    write(model / "labels.json", '{"stable": 1}')
    server, done = serve(model, "--watch"), threading.Event()

    def version(attributes=None):
        return server.predict([0], attributes)[0]

    def client(body, attributes):
        replies = []
        while not done.wait(0.01) and len(replies) < 20_000:
            replies.append(server.invoke(body, attributes=attributes))
        return {reply.json().get("error") or reply.json()["predictions"][0] for reply in replies}

    with ThreadPoolExecutor() as pool:
        clients = [
            pool.submit(client, '{"instances": [0]}', None),
            pool.submit(client, "0", "tfs-model-label=stable"),
        ]
        try:
            write(model / "2/unrelated", "")
            shutil.copy(draft / "saved_model.pb", model / "2")
            eventually(lambda: "variables.index is missing" in server.log)
            write(model / "2" / DATA_FILE, "half")
            shutil.copy(draft / "variables/variables.index", model / "2/variables")
            eventually(lambda: "cannot load version 2" in server.log)
            write(model / "labels.json", '{"stable": 2}')
            eventually(lambda: "must name one of the versions" in server.log)
            assert version() == version("tfs-model-label=stable") == 1

            shutil.copy(draft / DATA_FILE, model / "2" / DATA_FILE)
            eventually(lambda: version() == version("tfs-model-label=stable") == 2)
            export_offset(model / "3", 3)
            eventually(lambda: "added version 3" in server.log)
            assert (version(), version("tfs-model-version=3")) == (2, 3)
            write(model / "labels.json", '{"stable": 3}')
            eventually(lambda: version() == 3)
            write(model / "labels.json", '{"stable": 2}')
            eventually(lambda: version() == 2)
            shutil.rmtree(model / "3")
            shutil.rmtree(model / "1")
            eventually(lambda: server.get("/v1/models/m").text.count('"END"') == 2)
            shutil.rmtree(model / "2")
            eventually(lambda: "stay loaded" in server.log)
        finally:
            done.set()
        assert [client.result() for client in clients] == [{1, 2, 3}, {1, 2, 3}]
