"""A worker's table equals the supervisor's, however far behind it has fallen."""

import random
from contextlib import suppress

from sagemaker_tfs.state.table import ModelEntry, ModelTable, SharedTable


class Reader:
    def __init__(self, folder):
        self.shared, self.heard = SharedTable(folder), {}
        self.shared.on_change = self.hear

    def hear(self, old, new):
        if entry := old or new:
            assert self.heard.pop(entry.name, None) == old
        self.heard |= {new.name: new} if new else {}


class Writer:
    def __init__(self, folder):
        self.shared, self.models, self.snapshots = SharedTable(folder), {}, 0

    def whole(self):
        self.snapshots += 1
        return ModelTable("serving", None, dict(self.models))

    def change(self, name, url):
        self.models.pop(name, None)
        own = {name: ModelEntry(name, url, {}, {}, (), False, None, "")} if url else {}
        self.models |= own
        change = ModelTable("serving", None, own)
        self.shared.publish_change(name, change, len(self.models), self.whole)


def test_readers_at_any_pace_agree(tmp_path):
    writer, chance = Writer(tmp_path), random.Random(0)
    readers = {pace: Reader(tmp_path) for pace in (1, 7, 300, 999)}
    for turn in range(1, 3000):
        writer.change(f"m{chance.randrange(40)}", chance.choice(["", str(turn)]))
        if turn == 1500:
            writer.shared.publish(writer.whole())
        for pace, reader in readers.items():
            if not turn % pace:
                assert reader.shared.current().models == reader.heard == writer.models
    assert writer.snapshots < 15 and len(list(tmp_path.iterdir())) < 600


def test_a_change_that_cannot_be_written_fails_ping_until_the_whole_is(tmp_path):
    writer, reader = Writer(tmp_path), SharedTable(tmp_path)
    writer.change("a", "1")
    (tmp_path / "table.new").mkdir()
    with suppress(OSError):
        writer.change("b", "2")
    assert reader.current().problem and list(reader.current().models) == ["a"]
    (tmp_path / "table.new").rmdir()
    writer.shared.publish(writer.whole())
    assert reader.current() == writer.whole()
