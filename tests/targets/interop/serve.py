"""A linear model behind real KServe and MLflow servers, on loopback: serve.py WEIGHTS KSERVE_PORT MLFLOW_PORT."""

import sys
import tempfile
import threading

import kserve
import mlflow
import numpy as np
import uvicorn
from fastapi import FastAPI
from kserve.protocol.rest.v1_endpoints import register_v1_endpoints
from kserve.protocol.rest.v2_endpoints import register_v2_endpoints
from mlflow.pyfunc import scoring_server

WEIGHTS = np.load(sys.argv[1])
MEAN, STD = np.reshape([0.485, 0.456, 0.406], (3, 1, 1)), np.reshape([0.229, 0.224, 0.225], (3, 1, 1))


def logits(images):
    return ((images.reshape(len(images), -1) - 0.5) @ WEIGHTS).astype(np.float32)


class Served(kserve.Model):
    def get_input_types(self):
        return [{"name": "pixels", "datatype": "FP32", "shape": [-1, 3, 8, 8]}]

    def predict(self, payload, headers=None):
        if isinstance(payload, dict):  # v1: channels last, 0 to 255, and probabilities, as Keras models go
            odds = np.exp(logits(np.array(payload["instances"]).transpose(0, 3, 1, 2) / 255))
            return {"predictions": (odds / odds.sum(1, keepdims=True)).tolist()}
        scores = logits(payload.get_input_by_name("pixels").as_numpy() * STD + MEAN)
        outputs = [kserve.InferOutput(name, list(scores.shape), "FP32", sign * scores) for name, sign in NAMED]
        return kserve.InferResponse("reply", self.name, outputs)


class Logged(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input):
        return logits(model_input)


NAMED = [("distraction", -1), ("logits", 1)]
model, server, app = Served("classifier"), kserve.ModelServer(), FastAPI()
model.ready = True
server.register_model(model)
for register in (register_v1_endpoints, register_v2_endpoints):
    register(app, server.dataplane, server.model_repository_extension)
threading.Thread(target=uvicorn.run, args=[app], kwargs={"host": "127.0.0.1", "port": int(sys.argv[2])}).start()

with tempfile.TemporaryDirectory(dir=".") as folder:
    tensor = mlflow.types.TensorSpec(np.dtype("float32"), (-1, 3, 8, 8))
    signature = mlflow.models.ModelSignature(mlflow.types.Schema([tensor]))
    mlflow.pyfunc.save_model(folder, python_model=Logged(), signature=signature, pip_requirements=[])
    uvicorn.run(scoring_server.init(mlflow.pyfunc.load_model(folder)), host="127.0.0.1", port=int(sys.argv[3]))
