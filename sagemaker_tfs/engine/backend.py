"""The Backend over the engine's own sessions."""

from collections.abc import Callable
from dataclasses import dataclass

from sagemaker_tfs.engine.servable import CLASSIFY, REGRESS, Servable
from sagemaker_tfs.inference.backend import PredictCall, Prediction, first_task
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.protos import serving


@dataclass(frozen=True)
class SessionBackend:
    find: Callable[[ModelRef], Servable]
    status_of: Callable[[ModelRef], serving.GetModelStatusResponse]

    def metadata(self, ref: ModelRef, context: RequestContext) -> Servable:
        return self.find(ref)

    def status(self, ref: ModelRef, context: RequestContext) -> serving.GetModelStatusResponse:
        return self.status_of(ref)

    def predict(self, call: PredictCall, context: RequestContext) -> Prediction:
        # The call holds on to its version, so an unload cannot pull it away mid-request.
        ref, held, signature = call.target
        model = held if isinstance(held, Servable) else self.find(ref)
        outputs = model.predict(signature, call.inputs, call.outputs, context.remaining())
        return Prediction(outputs, model.version)

    def classify(
        self, request: serving.ClassificationRequest, context: RequestContext
    ) -> serving.ClassificationResponse:
        result = self._one_task(request.model_spec, CLASSIFY, request.input, context)
        return serving.ClassificationResponse(
            model_spec=result.model_spec, result=result.classification_result
        )

    def regress(
        self, request: serving.RegressionRequest, context: RequestContext
    ) -> serving.RegressionResponse:
        result = self._one_task(request.model_spec, REGRESS, request.input, context)
        return serving.RegressionResponse(
            model_spec=result.model_spec, result=result.regression_result
        )

    def multi_inference(
        self, request: serving.MultiInferenceRequest, context: RequestContext
    ) -> serving.MultiInferenceResponse:
        model = self.find(ModelRef.of(first_task(request)))
        return model.run_tasks(request.tasks, request.input, context.remaining())

    def _one_task(
        self, spec: serving.ModelSpec, method: str, data: serving.Input, context: RequestContext
    ) -> serving.InferenceResult:
        task = serving.InferenceTask(model_spec=spec, method_name=method)
        return self.find(ModelRef.of(spec)).run_tasks([task], data, context.remaining()).results[0]
