"""What every peer runs: the file named by MODEL, in onnxruntime on one thread."""

import os

import onnxruntime


def load():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(os.environ["MODEL"], options)
    name, outputs = session.get_inputs()[0].name, [session.get_outputs()[0].name]
    return lambda rows: session.run(outputs, {name: rows})[0]
