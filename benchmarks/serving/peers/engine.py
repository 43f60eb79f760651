"""What every peer runs: the file named by MODEL, in onnxruntime on one thread."""

import os

import numpy as np
import onnxruntime


class Engine:
    def __init__(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(os.environ["MODEL"], options)
        self.shapes = {each.name: (-1, *each.shape[1:]) for each in self.session.get_inputs()}
        self.name, self.shape = next(iter(self.shapes.items()))
        self.dtype = np.uint8 if "uint8" in self.session.get_inputs()[0].type else np.float32
        self.outputs = [self.session.get_outputs()[0].name]
        self.state = None

    def run(self, rows):
        return self.session.run(self.outputs, {self.name: rows.reshape(self.shape)})[0]

    def run_named(self, inputs):
        """Keeps the recurrent state `h` of its one caller."""
        feeds = {name: rows.reshape(self.shapes[name]) for name, rows in inputs.items()}
        if "h" not in self.shapes:
            return self.session.run(self.outputs, feeds)[0]
        if self.state is None:
            self.state = np.zeros((len(feeds[self.name]), self.shapes["h"][1]), np.float32)
        actions, self.state = self.session.run(None, feeds | {"h": self.state})
        return actions
