"""Load one version from disk and replay its warm-up file."""

import importlib
import math
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from types import ModuleType

from google.protobuf.message import DecodeError

from sagemaker_tfs.engine.batching import Scheduler
from sagemaker_tfs.engine.flags import Flags
from sagemaker_tfs.engine.servable import Servable
from sagemaker_tfs.engine.service import PredictionService
from sagemaker_tfs.errors import InvalidInput, Unimplemented
from sagemaker_tfs.formats import tfrecord
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.models.saved_model import WARMUP_FILE
from sagemaker_tfs.protos import serving

_MOST_WARMUP_RECORDS = 1000


def runtime(flags: Flags) -> ModuleType:
    """Import the module with `Session` and `LIBRARY_VERSION`. Only its library need be there."""
    name = "vino.session" if flags.openvino else "session"
    return importlib.import_module(f"sagemaker_tfs.engine.{name}")


@dataclass(frozen=True)
class Loader:
    flags: Flags
    scheduler: Scheduler | None

    def load(self, ref: ModelRef, folder: Path) -> Servable:
        session = runtime(self.flags).Session(folder, self.flags)
        run = self.scheduler.wrap(session.run) if self.scheduler else session.run
        checks_methods = self.flags.enable_signature_method_name_check
        servable = Servable(ref, session.definitions, run, checks_methods)
        if self.flags.enable_model_warmup and (folder / WARMUP_FILE).exists():
            self._warm_up(servable, (folder / WARMUP_FILE).read_bytes())
        return servable

    def _warm_up(self, servable: Servable, content: bytes) -> None:
        records = list(islice(filter(None, tfrecord.records(content)), _MOST_WARMUP_RECORDS + 1))
        if len(records) > _MOST_WARMUP_RECORDS:
            raise InvalidInput(f"the warm-up file has more than {_MOST_WARMUP_RECORDS} records")
        # Whichever model a record names, it runs on this one.
        service = PredictionService(lambda _: servable)
        for record in records * max(self.flags.num_request_iterations_for_warmup, 1):
            try:
                entry = serving.PredictionLog.FromString(record)
            except DecodeError:
                raise InvalidInput("a warm-up record is not a PredictionLog") from None
            if (kind := entry.WhichOneof("log_type")) is None:
                raise Unimplemented("a warm-up record has an unsupported log type")
            request = getattr(entry, kind).request
            for task in getattr(request, "tasks", [request]):
                task.model_spec.name = servable.ref.name
            getattr(service, kind.removesuffix("_log"))(request, math.inf)
