"""OpenVINO in place of the TensorFlow session. It answers as TensorFlow would, or it refuses."""

import sys

# Importing `openvino` imports its converter, which reports the import to Google Analytics. Both
# are optional to it, and this makes them impossible to import in this process.
for _name in ("openvino.tools.ovc", "openvino_telemetry"):
    sys.modules[_name] = None  # type: ignore[assignment]


class Unsupported(Exception):
    """The message is a phrase that follows "signature 'x'"."""
