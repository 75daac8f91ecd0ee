"""TF Serving's PredictionService, on the engine's own sessions."""

from collections.abc import Callable
from dataclasses import dataclass

from sagemaker_tfs.engine.servable import CLASSIFY, REGRESS, Servable
from sagemaker_tfs.models.names import ModelRef, check_metadata_fields, first_task
from sagemaker_tfs.protos import serving
from sagemaker_tfs.tensors import signatures, tensor_proto

_MOST_ELEMENTS = 2**31  # TF Serving has no limit of its own


@dataclass(frozen=True)
class PredictionService:
    """Each method takes a request, and the seconds that are left for it."""

    find: Callable[[ModelRef], Servable]

    def predict(self, request: serving.PredictRequest, timeout: float) -> serving.PredictResponse:
        model = self.find(ModelRef.of(request.model_spec))
        signature = signatures.choose(model.signatures, request.model_spec.signature_name)
        inputs = signature.read_inputs(request.inputs, _MOST_ELEMENTS)
        signature.check_output_names(request.output_filter)
        response = serving.PredictResponse(model_spec=model.ref.to_spec(signature.name))
        for name, array in model.predict(signature, inputs, request.output_filter, timeout).items():
            tensor_proto.fill_typed(response.outputs[name], array)
        return response

    def classify(
        self, request: serving.ClassificationRequest, timeout: float
    ) -> serving.ClassificationResponse:
        result = self._one_task(request.model_spec, CLASSIFY, request.input, timeout)
        return serving.ClassificationResponse(
            model_spec=result.model_spec, result=result.classification_result
        )

    def regress(
        self, request: serving.RegressionRequest, timeout: float
    ) -> serving.RegressionResponse:
        result = self._one_task(request.model_spec, REGRESS, request.input, timeout)
        return serving.RegressionResponse(
            model_spec=result.model_spec, result=result.regression_result
        )

    def multi_inference(
        self, request: serving.MultiInferenceRequest, timeout: float
    ) -> serving.MultiInferenceResponse:
        model = self.find(ModelRef.of(first_task(request)))
        return model.run_tasks(request.tasks, request.input, timeout)

    def metadata(
        self, request: serving.GetModelMetadataRequest, _: float
    ) -> serving.GetModelMetadataResponse:
        check_metadata_fields(request)
        return self.find(ModelRef.of(request.model_spec)).metadata

    def _one_task(
        self, spec: serving.ModelSpec, method: str, data: serving.Input, timeout: float
    ) -> serving.InferenceResult:
        task = serving.InferenceTask(model_spec=spec, method_name=method)
        return self.find(ModelRef.of(spec)).run_tasks([task], data, timeout).results[0]
