"""The Backend over the engine's own sessions."""

from collections.abc import Callable
from dataclasses import dataclass

from sagemaker_tfs.backend.interface import ModelRef, PredictCall, Prediction, Trace, first_task
from sagemaker_tfs.engine.servable import CLASSIFY, REGRESS, Servable
from sagemaker_tfs.protos import serving


@dataclass(frozen=True)
class SessionBackend:
    find: Callable[[ModelRef], Servable]
    status_of: Callable[[ModelRef], serving.GetModelStatusResponse]

    def metadata(self, ref: ModelRef, trace: Trace) -> Servable:
        return self.find(ref)

    def status(self, ref: ModelRef, trace: Trace) -> serving.GetModelStatusResponse:
        return self.status_of(ref)

    def predict(self, call: PredictCall, trace: Trace) -> Prediction:
        # The call holds on to its version, so an unload cannot pull it away mid-request.
        model = call.model if isinstance(call.model, Servable) else self.find(call.ref)
        outputs = model.predict(call.signature, call.inputs, call.outputs, trace.remaining())
        return Prediction(outputs, model.version)

    def classify(
        self, request: serving.ClassificationRequest, trace: Trace
    ) -> serving.ClassificationResponse:
        result = self._one_task(request.model_spec, CLASSIFY, request.input, trace)
        return serving.ClassificationResponse(
            model_spec=result.model_spec, result=result.classification_result
        )

    def regress(
        self, request: serving.RegressionRequest, trace: Trace
    ) -> serving.RegressionResponse:
        result = self._one_task(request.model_spec, REGRESS, request.input, trace)
        return serving.RegressionResponse(
            model_spec=result.model_spec, result=result.regression_result
        )

    def multi_inference(
        self, request: serving.MultiInferenceRequest, trace: Trace
    ) -> serving.MultiInferenceResponse:
        model = self.find(ModelRef.of(first_task(request)))
        return model.run_tasks(request.tasks, request.input, trace.remaining())

    def _one_task(
        self, spec: serving.ModelSpec, method: str, data: serving.Input, trace: Trace
    ) -> serving.InferenceResult:
        task = serving.InferenceTask(model_spec=spec, method_name=method)
        return self.find(ModelRef.of(spec)).run_tasks([task], data, trace.remaining()).results[0]
