"""A model for Triton's Python backend, the only backend that nvidia-pytriton ships."""

import numpy as np
import triton_python_backend_utils as triton
from engine import Engine


class TritonPythonModel:
    def initialize(self, _):
        self.run = Engine().run

    def execute(self, requests):
        parts = [triton.get_input_tensor_by_name(request, "obs").as_numpy() for request in requests]
        actions = self.run(np.concatenate(parts))
        replies, start = [], 0
        for part in parts:
            tensor = triton.Tensor("actions", actions[start : start + len(part)])
            replies.append(triton.InferenceResponse([tensor]))
            start += len(part)
        return replies
